"""Turns a stream's or a consumer's settings into a declared config."""

from eventstack.broker.fields import Config, Fields, config_key
from eventstack.broker.settings import DeliverySettings, StreamSettings
from eventstack.model.problems import Findings
from eventstack.model.spec import to_data

_RESERVED = {"name", "durable_name", "filter_subject"}
_OWN_KEYS = {"subjects", "filter_subjects", "deliver_subject", "deliver_group"}


def declared_config(settings: StreamSettings | DeliverySettings, fields: Fields, findings: Findings) -> Config:
    typed = {"num_replicas" if name == "replicas" else name: value for name, value in settings}
    for key in settings.extra:
        if key in _RESERVED or (key in _OWN_KEYS and key not in typed):
            findings.at("extra", key).error("Eventstack sets this field itself", "Remove it.")
        elif key in typed:
            findings.at("extra", key).error("this field has a key of its own", f"Set `{config_key(key)}` instead.")
    managed = {key: value for key, value in typed.items() if key in fields.since and value is not None}
    config: Config = to_data(managed, lambda spec: spec.model_dump(mode="json", exclude_none=True))
    return {key: value for key, value in settings.extra.items() if key not in typed} | config
