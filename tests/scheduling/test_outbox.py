"""Events reach a real webhook and the terminals once, whatever restarts or hangs, and are kept for a bounded time."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from sqlalchemy import select

from labpod_spawner.core.wording.figures import moment
from labpod_spawner.core.wording.reasons import because, in_words
from labpod_spawner.service.outbox import NEWS_FOR_S, Outbox
from labpod_spawner.store import events as kept
from labpod_spawner.store.schema import events

from .lab import CPU, Lab, whole

IDLE = because("idle_warning", left_s=900)


class Webhook(ThreadingHTTPServer):
    def __init__(self):
        bodies, may_answer = self.bodies, self.may_answer = [], threading.Event()
        may_answer.set()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                may_answer.wait()
                self.send_response(204)
                self.end_headers()

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/secret"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


@pytest.fixture
def webhook():
    with Webhook() as server:
        yield server
        server.may_answer.set()
        server.shutdown()


@pytest.fixture(autouse=True)
def leave_the_telling_to_the_test(monkeypatch):
    monkeypatch.setattr(Lab, "_tell", lambda lab: None)


def outbox_of(lab, url):
    terminals = []
    return Outbox(
        lab.table, url, lambda user, server, said: terminals.append(in_words(said)), list
    ), terminals


def look_until(outbox, condition):
    deadline = time.monotonic() + 60
    while outbox.look() or not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def tell_all(lab, url):
    """As a service that has just started would. Returns what the terminals were shown."""
    outbox, terminals = outbox_of(lab, url)
    look_until(outbox, lambda: not lab.table.events.new())
    return terminals


def stored(lab, *columns):
    with lab.table.database.reading() as connection:
        return connection.execute(select(*events.c[columns]).order_by(events.c.id)).all()


def test_each_kind_is_sent_once_with_the_released_body_and_an_owners_own_doing_is_not(lab, webhook):
    ann, bob = (lab.start(user, CPU).workload for user in ("ann", "bob"))
    lab.table.events.notify(ann.id, IDLE)
    lab.table.runs.order_stop(bob, because("stopped", by="boss", note="A deadline"))
    for user in ("cy", "di", "ed"):
        lab.join_queue(user, whole())
    lab.service.routes.leave_queue("cy", "", because("taken_out", by="boss", note=""))
    lab.service.routes.leave_queue("di", "")
    failed, cancelled = (lab.submit("ann", CPU, name="train") for _ in range(2))
    lab.table.runs.order_stop(lab.job(cancelled).workload, because("cancelled", by="ann", by_owner=True))
    lab.tick()
    lab.end_job(failed, 3)
    lab.tick()

    idle = "Your GPU is idle. This workspace will be stopped in 15 minutes. Save your work."
    assert tell_all(lab, webhook.url) == [f"{idle} To keep it, run: labpod keep"]
    assert tell_all(lab, webhook.url) == []
    ended = f"Job {failed} (train) failed at {moment(lab.job(failed).ended_at)}. It ended with exit code 3."
    assert sorted(webhook.bodies, key=lambda body: (body["user"], body["kind"])) == [
        {"user": "ann", "server": "", "kind": "idle", "text": idle},
        {"user": "ann", "server": "", "kind": "job", "text": ended, "job": str(failed)},
        {
            "user": "bob",
            "server": "",
            "kind": "stopped",
            "text": "It was stopped by boss. The reason: A deadline",
        },
        {"user": "cy", "server": "", "kind": "left", "text": "It was taken out of the queue by boss."},
        {
            "user": "ed",
            "server": "",
            "kind": "ready",
            "text": "Your GPU is ready, and your workspace is running.",
        },
    ]


def test_terminals_are_told_why_their_programs_on_the_gpu_ended(make_lab):
    lab = make_lab(gpus_move=True)
    lab.start("ann", whole())
    lab.call_cuda("ann", "a.ipynb")
    lab.release("ann", by="boss", force=True)
    assert tell_all(lab, None) == [
        "The GPU was taken back by boss. That ended the kernel of a.ipynb. All else runs on. "
        "To take it again, run: labpod gpu take"
    ]


def test_a_webhook_that_hangs_holds_up_no_terminal_and_a_restart_meanwhile_loses_nothing(lab, webhook):
    workload = lab.start("ann", CPU).workload
    webhook.may_answer.clear()
    outbox, terminals = outbox_of(lab, webhook.url)
    for _ in range(20):
        lab.table.events.notify(workload.id, IDLE)
    look_until(outbox, lambda: len(terminals) == 20 and webhook.bodies)
    assert len(lab.table.events.new()) == 20

    assert len(tell_all(lab, None)) == 20
    assert len(terminals) == 20


def test_a_webhook_that_is_down_is_not_asked_again_and_its_address_is_not_logged(lab, webhook, caplog):
    lab.table.events.notify(lab.start("ann", CPU).workload.id, IDLE)
    webhook.shutdown()
    webhook.server_close()
    assert len(tell_all(lab, webhook.url)) == 1
    assert (caplog.text.count("Could not notify 'ann'"), "secret" in caplog.text) == (1, False)


def test_a_restored_backup_repeats_nothing(lab, webhook):
    lab.table.events.notify(lab.start("ann", CPU).workload.id, IDLE)
    restore = lab.back_up()
    tell_all(lab, webhook.url)
    restore()
    assert (tell_all(lab, webhook.url), len(webhook.bodies)) == ([], 1)


def test_what_lay_untold_through_a_long_outage_is_not_sent(lab, webhook):
    lab.table.events.notify(lab.start("ann", CPU).workload.id, IDLE)
    lab.clock.now += NEWS_FOR_S + 1
    assert (len(lab.table.events.new()), tell_all(lab, webhook.url), webhook.bodies) == (1, [], [])


def test_a_reservations_warning_is_given_once_though_the_service_restarts(lab, webhook):
    lab.start("ann", whole())
    lab.book(600, 3600)
    for _ in range(2):
        lab.wait(120)
        lab.service.table.database.close()
        lab.service = type(lab.service)(lab)
    assert len(tell_all(lab, webhook.url)) == 1
    assert [body["kind"] for body in webhook.bodies] == ["reservation"]


def test_a_drain_is_an_event_of_its_card(lab):
    card = lab.machine.inventory.cards[0].uuid
    for drained in (True, False):
        lab.service.routes.drain(card, drained, "boss")
    assert stored(lab, "card", "kind", "figures") == [
        (card, it, {"by": "boss"}) for it in ("drained", "put_back")
    ]


def test_events_are_kept_for_a_time_and_nobody_can_push_out_anothers(lab, monkeypatch):
    monkeypatch.setattr(kept, "MOST_PER_OWNER", 5)
    ann, bob = (lab.start(user, CPU).workload for user in ("ann", "bob"))
    lab.clock.now += 86400
    for count in range(9):
        lab.table.events.notify(bob.id, because("idle_warning", left_s=count))
    lab.clock.now += (kept.KEPT_DAYS - 1) * 86400 - 1
    lab.table.events.forget_old()
    anns, *bobs = stored(lab, "workload_id", "reason")
    assert (anns.workload_id, [it.reason.figures["left_s"] for it in bobs]) == (ann.id, [4, 5, 6, 7, 8])
    lab.clock.now += 2
    lab.table.events.forget_old()
    assert stored(lab, "workload_id", "reason") == bobs
