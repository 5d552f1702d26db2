"""News reaches a real SMTP server: once, while it holds, and only at an address that is its owner's."""

import itertools
import re
import threading
import time

import pytest

from labpod_spawner.core.errors import Clash, Refused, Unavailable
from labpod_spawner.core.wording.reasons import because
from labpod_spawner.hub.mail_settings import mail_settings
from labpod_spawner.hub.settings import LabPod
from labpod_spawner.service import mailer
from labpod_spawner.service.news import RECENT_S, NewsDesk
from labpod_spawner.service.notifier import Notifier
from labpod_spawner.service.outbox import Outbox
from labpod_spawner.store.notifications import CODE_LASTS_S, MOST_CODES_A_DAY, MOST_TRIES
from labpod_spawner.store.records import Outcome
from labpod_spawner.workspace import code_changes

from ..mail_server import MailServer
from .lab import CPU, Lab, whole

ANN, ELSEWHERE = "ann@example.org", "ann@elsewhere.example"


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(Lab, "_tell", lambda lab: None)
    with MailServer(tmp_path, "none") as started:
        yield started


class Service:
    """The parts that tell, as a service that has just started has them."""

    def __init__(self, lab, server, **settings):
        self.lab, self.server, self.terminals, table = lab, server, [], lab.service.table
        mail = mail_settings(
            LabPod(**server.settings | settings, mail_hub_url="https://hub.example.org/gpu/")
        )
        self.notifier = Notifier(table, NewsDesk(table, lab.service.routes, "/gpu/"), mail)
        self.stored, self.mailer = self.notifier.stored, self.notifier.mailer
        self.outbox = Outbox(table, None, lambda *said: self.terminals.append(said), self.notifier.take)

    def hand_on(self):
        while self.outbox.look() or self.lab.table.events.new():
            time.sleep(0.001)

    def look(self, after_s=0):
        self.lab.clock.now += after_s
        self.hand_on()
        self.mailer.look()

    def key(self, user="ann"):
        return self.notifier.key_for(self.lab.account(user))

    def ask_for_code(self, address=ELSEWHERE, user="ann"):
        self.lab.clock.now += 60
        self.mailer.send_code(self.key(user), user, address)
        return re.search(r"\d{8}", self.server.to(address)[-1].get_content())[0]

    def shown(self, what, user="ann"):
        return self.notifier.choices_of(user)[what]


@pytest.fixture
def service(lab, server):
    return Service(lab, server)


def run_job(lab, user="ann", exit_code=0, **body):
    job = lab.submit(user, CPU, **body)
    lab.tick()
    lab.end_job(job, exit_code)
    lab.tick()
    return job


def test_a_jobs_end_a_ready_gpu_and_a_warning_are_each_mailed_once(make_lab, server):
    lab = make_lab(idle_gpu_timeout=3600)
    service = Service(lab, server)
    job = run_job(lab, exit_code=3, name="train")
    service.look()
    lab.join_queue("ann", whole())
    for _ in range(11):
        lab.tick(300)
        service.look()
    assert server.subjects(ANN) == [
        f"Job {job} (train) failed",
        "Your GPU is ready",
        "Your workspace is not using its GPU",
    ]
    ended, _, idle = (each.get_content() for each in server.to(ANN))
    assert re.search(r"failed at \w{3} \d\d Jan \d\d:\d\d \S+\. It ended with exit code 3\.", ended)
    assert f"\nhttps://hub.example.org/gpu/services/labpod/jobs/ann/{job}\n" in ended
    assert "stopped in 15 minutes" in idle
    assert "https://hub.example.org/gpu/services/labpod/notifications" in idle


def test_a_gpu_that_was_waited_for_or_taken_back_is_mailed_and_a_programs_own_is_not(make_lab, server):
    lab = make_lab(gpus_move=True, max_lease=3600)
    service = Service(lab, server)
    lab.start("bob", {**whole(3), "on_demand": True})
    lab.start("ann", CPU)
    lab.call_cuda("bob")
    lab.tick()
    assert not lab.take("ann", whole())
    lab.release("bob", force=True)
    for _ in range(15):  # A minute after its event, news is sent only if it still holds.
        lab.tick(300)
        service.hand_on()
        service.look(60)
    assert server.subjects(ANN) == [
        "Your GPU is ready",
        "Your workspace is near the end of its GPU lease",
        "Your GPU was taken back",
    ]
    assert "because its time of 1 hour ended" in server.to(ANN)[-1].get_content()
    assert server.subjects("bob@example.org") == []


def test_only_what_a_user_has_chosen_is_told(lab, server, service):
    service.stored.choose(service.key(), {"job": False, "warning": False})
    service.stored.choose(service.key(), {"warning": True})
    for user in ("ann", "bob"):
        run_job(lab, user)
    service.look()
    assert [to for to, _ in server.messages] == [["bob@example.org"]]
    assert [len(service.notifier.recent(user)) for user in ("ann", "bob")] == [0, 1]
    assert [service.shown(topic) for topic in ("job", "ready", "warning")] == [False, True, True]
    lab.clock.now += RECENT_S
    assert service.notifier.recent("bob") == []


def test_a_sweep_gives_one_warning_for_its_idle_tasks_even_late_and_one_message_at_its_end(
    lab, server, service
):
    sweep = lab.submit("ann", whole(), name="rates", array="0-2")
    while not lab.table.events.awaiting_mail():
        lab.tick(300)
        service.hand_on()
    lab.tick(300)
    service.look()
    for task in range(3):
        lab.end_job(f"{sweep}_{task}", int(task == 1))
        lab.tick()
        service.look()
    assert server.subjects(ANN) == [f"Job {sweep} (rates) {it}" for it in ("is not using its GPU", "failed")]
    assert "3 tasks: 2 succeeded, 1 failed." in server.to(ANN)[1].get_content()


def test_many_jobs_come_together_with_the_failed_ones_first(lab, server, service, monkeypatch):
    monkeypatch.setattr(mailer, "MOST_LISTED", 3)
    for number in range(12):
        last = run_job(lab, exit_code=int(number == 11))
        service.look()
    assert len(server.to(ANN)) == mailer.SINGLY_AN_HOUR
    service.look(mailer.GATHER_S)
    assert server.subjects(ANN)[5:] == ["7 jobs ended, and 1 did not succeed"]
    body = server.to(ANN)[-1].get_content()
    assert body.startswith(f"Job {last} (works) failed")
    assert "There are 4 more." in body


@pytest.mark.parametrize(
    "name",
    [
        "=?utf-8?q?=0D=0ABcc:_eve@example.org=0D=0A?=",
        "a\r\nBcc: eve@example.org",
        "größe 学习 " * 8,
        "x y" * 26,
    ],
)
def test_a_jobs_name_stays_text(lab, server, service, name):
    job = run_job(lab, name=name)
    service.look()
    ((recipients, message),) = server.messages
    shown = f"Job {job} ({' '.join(name.split())}) succeeded"
    assert (recipients, message["Bcc"], message["Subject"]) == ([ANN], None, shown)
    assert message.get_content().startswith(shown)


def test_no_secret_of_a_job_and_none_of_its_output_is_mailed(lab, server, service, monkeypatch):
    secret = "correct-horse-battery"
    said = Outcome(1, because("exited", is_job=True, exit_code=1), (because("last_words", text=secret),))
    monkeypatch.setattr("labpod_spawner.scheduling.outcomes.Outcomes.of", lambda *_: said)
    job = run_job(lab, command=["works", f"--token={secret}"], environment={"API_KEY": secret})
    service.look()
    (message,) = server.to(ANN)
    assert secret in str(lab.job(job).workload.said[-1])
    assert "exit code 1" in message.get_content()
    assert secret not in message["Subject"] + message.get_content()


@pytest.mark.parametrize("has_changed", [False, True])
def test_of_a_runners_notes_only_that_the_code_had_changed_is_mailed(
    lab, server, service, monkeypatch, has_changed
):
    text = code_changes.in_words(["secret.py"]) if has_changed else "Its secret is out."
    said = Outcome(0, None, (because("job_note", text=text),))
    monkeypatch.setattr("labpod_spawner.scheduling.outcomes.Outcomes.of", lambda *_: said)
    sweep = lab.submit("ann", CPU, array="0")
    lab.tick()
    lab.end_job(f"{sweep}_0")
    lab.tick()
    service.look()
    body = server.to(ANN)[0].get_content()
    told = f" Of {sweep}_0: Its code changed after it was sent." * has_changed
    assert (f"1 task: 1 succeeded.{told}\n" in body, "secret" in body) == (True, False)


def test_a_server_that_is_down_is_tried_less_and_less_often_and_also_after_a_restart(
    lab, server, service, monkeypatch, caplog
):
    server.stop()
    job, tried_at, send = run_job(lab), [], mailer.smtp.send
    monkeypatch.setattr(mailer.smtp, "send", lambda *all: tried_at.append(lab.clock.now) or send(*all))
    for _ in range(200):
        service.look(5)
    assert [round(b - a) for a, b in itertools.pairwise(tried_at)] == [
        5,
        10,
        20,
        40,
        80,
        160,
        300,
        300,
    ]
    assert caplog.text.count("Mail waits") == 1
    assert "Messages for you wait" in service.shown("message")

    server.start()
    service = Service(lab, server)
    service.look(12 * 3600)
    service.look(3600)
    assert (server.subjects(ANN), service.shown("message")) == ([f"Job {job} (works) succeeded"], None)


def test_after_a_day_a_message_is_given_up_and_the_page_says_so(lab, server, service):
    server.stop()
    run_job(lab)
    service.look()
    server.start()
    service.look(mailer.TRY_FOR_S + 1)
    service.look()
    assert (server.messages, lab.table.events.awaiting_mail()) == ([], [])
    assert "given up" in service.shown("message")


def test_a_refusal_is_final_and_a_deferral_is_not_and_neither_holds_up_another_user(lab, server, service):
    server.replies = {ANN: "550 No such mailbox", "bob@example.org": "451 Greylisted"}
    for user in ("ann", "bob", "cy"):
        run_job(lab, user)
    service.look()
    assert [to for to, _ in server.messages] == [["cy@example.org"]]
    assert "451 Greylisted" in service.shown("message", "bob")
    server.replies = {}
    service.look(60)
    assert (len(server.to("bob@example.org")), server.asked_for.count(ANN)) == (1, 1)
    assert (
        service.shown("message")
        == f"The mail server refused a message to {ANN}. It said: 550 No such mailbox"
    )
    run_job(lab)
    service.look()
    assert (len(server.to(ANN)), service.shown("message")) == (1, None)


def test_a_server_that_hangs_holds_up_no_terminal_and_no_open_page(lab, server, service):
    server.may_answer.clear()
    run_job(lab)
    service.hand_on()
    sending = threading.Thread(target=service.mailer.look)
    sending.start()
    while not server.asked_for:
        time.sleep(0.01)
    lab.table.events.notify(lab.start("ann", CPU).workload.id, because("idle_warning", left_s=900))
    service.hand_on()
    assert (len(service.terminals), len(service.notifier.recent("ann")), server.messages) == (1, 2, [])
    server.may_answer.set()
    sending.join()
    assert len(server.messages) == 1


def test_a_late_warning_has_the_time_that_is_left_and_one_that_is_over_is_not_sent(make_lab, server):
    lab = make_lab(idle_gpu_timeout=3600)
    service = Service(lab, server)
    server.stop()
    for user in ("ann", "bob", "cy"):
        lab.start(user, whole())
    while not lab.table.events.awaiting_mail():
        lab.tick(300)
        service.look()
    lab.service.routes.keep("bob", "", renew=False)
    lab.stop("cy")
    lab.tick(300)
    server.start()
    service.look()
    assert [to for to, _ in server.messages] == [[ANN]]
    assert "stopped in 10 minutes" in server.to(ANN)[0].get_content()
    assert [len(service.notifier.recent(user)) for user in ("ann", "bob", "cy")] == [1, 0, 0]
    assert lab.table.events.awaiting_mail() == []


@pytest.mark.parametrize(("late_s", "count"), [(60, 1), (900, 0)])
def test_a_gpu_is_called_ready_only_while_it_is_held(make_lab, server, late_s, count):
    lab = make_lab(queue_hold=600)
    service = Service(lab, server)
    lab.start("ann", CPU)
    lab.join_queue("ann", whole())
    lab.tick()
    service.hand_on()
    lab.tick(late_s)
    service.look()
    assert ["held for 9 minutes" in it.get_content() for it in server.to(ANN)] == [True] * count


def test_an_address_gets_news_only_after_its_code_which_works_once(lab, server):
    service = Service(lab, server, mail_domain=None)
    code = service.ask_for_code()
    service.mailer.send_code(service.key(), "ann", ELSEWHERE)  # A double click.
    run_job(lab)
    service.look()
    assert (len(server.messages), service.shown("address")) == (1, None)
    with pytest.raises(Refused, match="No code is waiting"):
        service.stored.confirm(service.key("bob"), code)
    service.stored.confirm(service.key(), code)
    job = run_job(lab)
    service.look()
    assert server.subjects(ELSEWHERE)[1:] == [f"Job {job} (works) succeeded"]
    service.stored.forget_address(service.key())
    with pytest.raises(Refused, match="No code is waiting"):
        service.stored.confirm(service.key(), code)
    assert service.shown("address") is None


def test_a_code_ends_with_time_with_wrong_tries_and_with_a_newer_one(lab, service):
    code = service.ask_for_code()
    lab.clock.now += CODE_LASTS_S
    with pytest.raises(Refused, match="has expired"):
        service.stored.confirm(service.key(), code)
    older, code = service.ask_for_code(), service.ask_for_code("other@example.org")
    for _ in range(MOST_TRIES):
        with pytest.raises(Refused, match="not the latest code"):
            service.stored.confirm(service.key(), older)
    with pytest.raises(Refused, match="No code is waiting"):
        service.stored.confirm(service.key(), code)
    assert service.shown("address") == ANN


def test_codes_are_limited_for_a_user_and_for_an_address_but_an_outage_uses_none(lab, server, service):
    server.stop()
    with pytest.raises(Unavailable, match="not working"):
        service.ask_for_code()
    assert service.shown("unconfirmed_address") is None
    server.start()
    for _ in range(MOST_CODES_A_DAY):
        service.ask_for_code()
    service = Service(lab, server)
    with pytest.raises(Clash, match=r"You have asked for 5 codes in a day.* 24 hours"):
        service.ask_for_code("other@example.org")
    with pytest.raises(Clash, match="That address has been sent 5 codes"):
        service.ask_for_code(ELSEWHERE.replace("ann", "ANN"), "bob")
    assert len(server.messages) == MOST_CODES_A_DAY
    lab.clock.now += 86400
    service.ask_for_code()


def test_an_address_follows_a_rename_and_never_passes_on_with_a_name_or_a_home(lab, server, service):
    service.stored.confirm(service.key(), service.ask_for_code())
    lab.table.rename_user(lab.account("ann"), "anna")
    assert (service.shown("address", "anna"), service.shown("address")) == (ELSEWHERE, ANN)
    lab.table.rename_user(lab.account("ann"), "ann")
    run_job(lab)
    service.hand_on()
    key = service.key()
    lab.table.rename_user(lab.accounts.pop("ann"), None)
    service.key()
    lab.table.give_home("ann", "ann")
    service.look()
    assert (service.shown("address"), service.stored.of(key).address) == (ANN, None)
    assert (len(server.messages), service.notifier.recent("ann")) == (1, [])


@pytest.mark.parametrize("has_journal", [True, False])
def test_a_restored_backup_revives_no_address_and_repeats_no_message(lab, server, service, has_journal):
    service.stored.confirm(service.key(), service.ask_for_code())
    run_job(lab)
    service.hand_on()
    restore = lab.back_up()
    service.look()
    service.stored.forget_address(service.key())
    restore()
    if not has_journal:
        lab.table.database.journal.file.path.unlink()
    Service(lab, server).look()
    assert (service.shown("address"), len(server.messages)) == (ANN, 2)
