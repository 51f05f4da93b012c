"""Asks the EMQX that a look-up's inputs name."""

from eventstack.clients.emqx import Credentials, EmqxClient, bootstrap_credentials
from eventstack.clients.kubernetes.cluster import read_reference
from eventstack.clients.kubernetes.kubeconfig import ClusterSettings
from eventstack.emqx.listeners import Selection, select
from eventstack.emqx.spec import ListenerChoice, check_url
from eventstack.model.emqx import Discovery
from eventstack.model.kind import Inputs
from eventstack.model.problems import EventstackError, InvalidError


def client_for(api: Inputs, cluster: Inputs | None) -> tuple[str, EmqxClient]:
    # No value here can end in a line break, but a file or a Secret that holds one usually does.
    texts = {
        key: read_reference(value, cluster).rstrip("\r\n") for key, value in api.items() if key != "timeoutSeconds"
    }
    url = check_url(texts["url"].strip())
    if "bootstrap" in texts:
        credentials = bootstrap_credentials(texts["bootstrap"], texts.get("username"))
    else:
        credentials = Credentials(texts["username"], texts["password"])
    options = {"ca": texts.get("ca"), "server_name": texts.get("serverName"), "timeout": api["timeoutSeconds"]}
    return url, EmqxClient(url, credentials, cluster=ClusterSettings(**(cluster or {})), **options)


def current_listeners(look_up: Inputs) -> tuple[Discovery, Selection]:
    try:
        survey = client_for(look_up["api"], look_up.get("cluster"))[1].survey()
    except (EventstackError, InvalidError) as error:
        raise EventstackError(f"cannot get EMQX's listeners: {error}") from None
    return survey, select(survey, ListenerChoice.model_validate(look_up["choice"]))
