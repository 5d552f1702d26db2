import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from labpod_spawner.core.errors import Unavailable
from labpod_spawner.core.jobs.job import parse_job
from labpod_spawner.core.limits.policy import Policy
from labpod_spawner.core.placement.grant import Grant, Limits
from labpod_spawner.core.reservations.reservation import Reservation
from labpod_spawner.core.status.usage import Seconds
from labpod_spawner.store.records import Account, ContainerLocation, Outcome
from labpod_spawner.store.ssh_logins import SshLogin
from labpod_spawner.store.table import AllocationTable

from .files import JOURNAL, TABLE

LIMITS = Limits(8192, None, "image")
LATER = 4e9
SECRET = "hf_QQQQQQQQQQ"


def account(user):
    return user if isinstance(user, Account) else Account(f"{user}'s key", user)


def new_key():
    return (
        Ed25519PrivateKey.generate()
        .public_key()
        .public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
        .decode()
    )


class Stores:
    """A hub's folder, the containers beside it, and short ways to fill its table."""

    def __init__(self, folder):
        self.folder, self.state_dir = folder, folder / "labpod-state"
        self.path, self.journal = self.state_dir / TABLE, self.state_dir / JOURNAL
        self.containers, self.engine_is_up, self._tables = {}, True, []
        self.table = self.open()

    def open(self):
        """Returns the table as another process has it."""
        self._tables.append(AllocationTable(self.path, self.in_containers))
        return self._tables[-1]

    def in_containers(self):
        if not self.engine_is_up:
            raise Unavailable("The engine is down.")
        return list(self.containers.values())

    def close(self):
        for table in self._tables:
            table.database.close()

    def start(self, workload, card):
        grant = Grant("whole", (card,), (card,))
        run = self.table.runs.create(workload, lambda live, tickets: (grant, LIMITS))
        assert self.table.runs.begin(run)
        run = self.containers[run.id] = self.table.runs.locate(run, ContainerLocation("c", 1, 2), is_up=True)
        return run

    def end(self, run):
        del self.containers[run.id]
        self.table.runs.end(run, Outcome(exit_code=0))

    def workspace(self, user, **options):
        return self.table.save_request(account(user), "", options)

    def submit(self, user, **body):
        request = parse_job({"command": ["true"], "environment": {"HF_TOKEN": SECRET}, **body}, Policy())
        return self.table.jobs.submit(account(user), request, None, None)

    def book(self, name):
        self.table.reservations.change([Reservation(name, name, None, {}, 0, LATER, LATER + 60)])

    def add_login(self, user, name):
        login = SshLogin(name, "", "hash", f"key {name}", "", "", LATER)
        self.table.ssh_logins.add(self.table.ensure_home(account(user)), login, "host key")

    def logins(self, user):
        """The ids of those that open anything."""
        return {each.id for each in self.table.ssh_logins.of(user) if each.expires_at == LATER}

    def fill(self):
        """Puts a row of each kind in the table."""
        self.end(self.start(self.workspace("ann", size="heavy"), "GPU-0"))
        run = self.start(self.workspace("ann", size="heavy"), "GPU-0")
        self.table.runs.note(run, kept_until=LATER)
        self.table.usage.add([(run.workload, Seconds(60))], {run.id: 1.0})
        self.table.tickets.join(self.workspace("bob", size="light"), {"size": "light"})
        self.start(self.submit("ann").workload, "GPU-1")
        self.submit("bob")
        self.book("class")
        self.add_login("ann", "laptop")
        key, notifications = account("ann").key, self.table.notifications
        notifications.confirm(key, notifications.new_code(key, "ann@example.org"))
        self.workspace("gone")
        self.table.rename_user(account("gone"), None)


@pytest.fixture
def stores(tmp_path):
    stores = Stores(tmp_path / "hub")
    yield stores
    stores.close()
