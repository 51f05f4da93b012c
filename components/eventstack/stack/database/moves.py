"""Tells whether a module is given another database than it had, and words that as a loss.

Only a Job can reach PostgreSQL, so the guard goes by addresses, and assumes that every database holds data.
"""

from typing import NamedTuple

from eventstack.model.kubernetes.names import is_dns_label, service_address
from eventstack.model.loss import Container, Loss
from eventstack.model.properties import Properties

DATABASE = "database"
"""The noun of a database in `allowLoss`."""


class DatabaseProperties(Properties):
    id: str | None = None
    """This changes with the server's address and with the database's name. The inventory may lack it."""
    name: str
    server: str
    """This is `host:port`, or for a URL that may be a secret, the reference to it."""
    is_ephemeral: bool = False

    @property
    def loss_name(self) -> str:
        """No stream's name has a dot, so this leaves their short names unambiguous."""
        return f"{self.name}.database"


class UsedDatabase(NamedTuple):
    """A database as the pods of one namespace reach it."""

    database: DatabaseProperties
    namespace: str

    def __str__(self) -> str:
        return f"{self.database.name} on {self.database.server}"

    def is_same(self, other: "UsedDatabase") -> bool:
        ours, theirs = self.database, other.database
        if ours.name != theirs.name:
            return False
        if self._service and other._service:
            return self._service == other._service
        return ours.id == theirs.id if ours.id and theirs.id else ours.server == theirs.server

    @property
    def _service(self) -> tuple[str, str, str] | None:
        """A Service in the cluster can be written in several ways, and its bare name depends on the namespace."""
        host, _, port = self.database.server.rpartition(":")
        found = (host, self.namespace) if is_dns_label(host) and host != "localhost" else service_address(host)
        return (*found, port) if found else None


class DatabaseMove(NamedTuple):
    module: str
    old: UsedDatabase
    new: UsedDatabase

    @property
    def is_certain(self) -> bool:
        """An address that is hidden or not known yet may still be the same."""
        old, new = self.old.database, self.new.database
        return old.name != new.name or (isinstance(old.id, str) and isinstance(new.id, str))

    @property
    def text(self) -> str:
        source = f"{self.old} as it was before" if str(self.old) == str(self.new) else self.old
        text = f"moves {self.module} from the database {source} to {self.new}: the data stays behind"
        return text if self.is_certain else f"if the server's address differs, {text}"

    def loss(self, stack: str) -> Loss:
        old = self.old.database
        advice = f"To keep the data, set `database.name: {old.name}`, or copy it first."
        if old.name == self.new.database.name:
            advice = (
                "Eventstack cannot see into PostgreSQL. If the new address leads to the same data, as through a "
                "pooler or after a copy, allowing this loses nothing."
            )
        return database_loss(old, stack, self.text, advice)


def database_move(module: str, old: UsedDatabase | None, new: UsedDatabase | None) -> DatabaseMove | None:
    return DatabaseMove(module, old, new) if old and new and not old.is_same(new) else None


def database_loss(database: DatabaseProperties, stack: str, effect: str, advice: str) -> Loss:
    """A stack that gives up its first name leaves all its databases behind, so consent for that covers this."""
    return Loss(database.loss_name, effect, DATABASE, Container("name", f"{stack}.renamedFrom"), advice)
