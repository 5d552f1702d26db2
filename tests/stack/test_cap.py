"""The VRAM cap in real workspaces. A whole card, on which the guard steps aside, is the control."""

import json
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from ..native import compile_program
from .harness import PATIENCE_S, PROGRAMS, Demo, wait_for
from .test_browser import START, choose
from .test_frameworks import unload_guard

sys.path.append(str(PROGRAMS))
from promises import CAP_MB, PROMISES

SHARE = {"gpu_mode": "shared", "gpu_memory_mb": CAP_MB}


@pytest.fixture(scope="class")
def pair(shared_demo, tmp_path_factory):
    """A shared workspace and a whole one, each with the compiled programs in /tmp."""
    folder, users = tmp_path_factory.mktemp("programs"), [shared_demo.add_user() for _ in range(2)]
    compile_program("linked.c", folder / "linked")
    library = compile_program(
        "bystander.c", folder / "libnext.so", "-DAS_LIBRARY", "-shared", "-fPIC", driver=None
    )
    link = (f"-L{library.parent}", "-lnext", "-Wl,-rpath,/tmp")
    compile_program("bystander.c", folder / "bystander", *link, driver=None)
    for user, options in zip(users, (SHARE, {"gpu_mode": "whole"}), strict=True):
        shared_demo.start(user, options)
        for program in folder.iterdir():
            shared_demo.podman.run("cp", program, f"{shared_demo.container(user)}:/tmp/")
    yield shared_demo, *users
    shared_demo.stop_everything()


class TestInOneWorkspace:
    @pytest.mark.parametrize("promise", [each.__name__ for each in PROMISES])
    def test_a_promise_holds_and_fails_on_a_whole_card(self, pair, promise):
        hub, guarded, bare = pair
        command = ("env", "LINKED_PROGRAM=/tmp/linked", "python3", "/opt/programs/promises.py", promise)
        hub.run(guarded, *command)
        output, _ = hub.popen(bare, *command).communicate()
        assert "AssertionError" in output

    def test_a_program_without_cuda_notices_nothing(self, pair):
        hub, guarded, bare = pair
        unload_guard(hub, bare)
        assert hub.run(guarded, "/tmp/bystander") == hub.run(bare, "/tmp/bystander")
        assert hub.run(guarded, "/tmp/bystander").startswith("RTLD_NEXT works\nCUDA not found, error set")
        assert "libguard" in hub.run(guarded, "cat", "/proc/self/maps")
        assert "libguard" not in hub.run(bare, "cat", "/proc/self/maps")

    def test_the_cap_holds_for_root_who_can_write_only_its_ledger_and_the_cards_file(self, pair):
        hub, guarded, _ = pair
        script = f"""
env -i /tmp/linked {(CAP_MB + 1) * 2**20}; echo $?
for file in /etc/ld.so.preload /run/labpod-guard/*; do true 2>/dev/null >>$file && echo $file; done; true
"""
        said = hub.podman.run("exec", "--user=0", hub.container(guarded), "bash", "-c", script)
        names = [word.partition("-GPU-")[0] for word in said.split()]
        assert list(dict.fromkeys(names)) == ["2", "/run/labpod-guard/card", "/run/labpod-guard/ledger"]

    def test_nvml_replaces_the_estimate_and_charges_what_no_hook_sees(self, pair):
        hub, guarded, _ = pair
        kernel = hub.kernel(guarded)
        kernel.run_on_gpu("")
        wait_for(lambda: kernel.run("print(gpu.free_and_total_mb()[0])") == str(CAP_MB - 200))
        kernel.run("gpu.take_unannounced(864)")
        wait_for(lambda: kernel.run("print(gpu.free_and_total_mb()[0])") == str(CAP_MB - 200 - 864))


def hold(hub, user, code):
    process = hub.popen(user, "python3", "-c", f"import gpu; gpu.use(); {code}; print(flush=True); input()")
    assert process.stdout.readline() == "\n"
    return process


def test_the_page_explains_a_refusal_a_jump_and_being_near_the_cap(hub, log_in):
    user = hub.add_user()
    hub.start(user, SHARE)
    page = log_in(hub, user)
    page.click("#labpod-workspaces a")
    kernel = hub.kernel(user)
    kernel.run_on_gpu("")
    wait_for(lambda: kernel.run("print(gpu.free_and_total_mb()[0])") == str(CAP_MB - 200))
    expect(page.locator("#labpod-usage .alert")).to_have_count(0)

    assert (
        kernel.run("gpu.allocate(3586); print(gpu.outcome(gpu.driver.cuMemAlloc, 2**31))") == "OUT_OF_MEMORY"
    )
    expect(page.locator("#labpod-refusal")).to_contain_text("asked for 2,048 MB with 310 MB left")
    expect(page.locator("#labpod-near")).to_contain_text("310 MB is left")
    expect(page.locator("#labpod-reserved")).to_contain_text("reserved is not the same as used")
    expect(page.locator("#labpod-history")).to_contain_text("Peak 3,786 MB")
    expect(page.locator("#labpod-compute")).to_contain_text("0% with a share of 25%")


def test_the_watchdog_ends_only_the_offenders_largest_process(hub, log_in):
    offender, neighbour = hub.add_user(), hub.add_tiny_user()
    hub.start(offender, SHARE)
    hub.start(neighbour, {**SHARE, "gpu_memory_mb": 20000})
    spared = [hold(hub, neighbour, "gpu.allocate(15000)"), hold(hub, offender, "gpu.allocate(500)")]
    largest = hold(hub, offender, "gpu.take_unannounced(4320)")

    assert largest.wait(PATIENCE_S) == 137
    page = log_in(hub, offender)
    page.click("#labpod-workspaces a")
    expect(page.locator(".labpod-message")).to_contain_text(
        "held 5,220 MB of VRAM with a cap of 4,096 MB, so its largest GPU process was ended"
    )
    assert [process.poll() for process in spared] == [None, None]
    assert hub.request("GET", f"/user/{offender}/api/status").ok
    assert hub.workspace(neighbour)["message"] is None


def test_a_small_excess_is_promised_to_no_newcomer_and_ended_only_once_it_harms_a_neighbour(hub):
    offender, neighbour = hub.add_tiny_user(), hub.add_user()
    hub.start(offender, SHARE)
    slightly_over = hold(hub, offender, "gpu.take_unannounced(3996)")
    wait_for(lambda: hub.workspace(offender)["vram_used_mb"] == CAP_MB + 100)
    rest = {**SHARE, "gpu_memory_mb": 81152 - CAP_MB}
    assert hub.start(neighbour, rest)["devices"] != hub.workspace(offender)["devices"]
    hub.stop(neighbour)
    slightly_over.communicate("\n")
    wait_for(lambda: hub.workspace(offender)["vram_used_mb"] == 0)
    assert hub.start(neighbour, rest)["devices"] == hub.workspace(offender)["devices"]
    slightly_over = hold(hub, offender, "gpu.take_unannounced(3996)")
    kernel = hub.kernel(neighbour)
    kernel.run_on_gpu("")
    with pytest.raises(subprocess.TimeoutExpired):
        slightly_over.wait(5)

    all_of_its_cap = f"print(gpu.outcome(gpu.driver.cuMemAlloc, {81152 - CAP_MB - 200} * gpu.MB))"
    assert kernel.run(all_of_its_cap) == "OUT_OF_MEMORY"
    assert slightly_over.wait(PATIENCE_S) == 137
    assert kernel.run(all_of_its_cap) == "SUCCESS"


@pytest.mark.parametrize("options", [SHARE, {"gpu_mode": "whole"}], ids=["shared", "whole"])
def test_what_a_forked_child_keeps_is_its_workspaces_even_for_a_new_service(hub, log_in, options):
    user = hub.add_tiny_user()
    card = hub.start(user, options)["devices"][0]
    parent = hub.popen(user, "python3", "-c", "from gpu import *; use(); allocate(3000); fork_a_worker()")
    worker = parent.stdout.readline().strip()
    hub.restart("service")
    page = log_in(hub, user)
    page.click("#labpod-workspaces a")
    expect(page.locator("tr:has(.labpod-ended)")).to_contain_text(re.compile("It has ended.*3,200 MB", re.S))
    assert hub.workspace(user)["vram_used_mb"] == 3200
    if options == SHARE:
        assert "OUT_OF_MEMORY" in hub.popen(user, "python3", "/opt/programs/gpu.py", "1000").communicate()[0]
        # A card with an outside process would take no newcomer.
        assert hub.start(hub.add_tiny_user(), SHARE)["devices"] == [card]
    hub.run(user, "bash", "-c", f"kill {worker}")
    expect(page.locator(".labpod-ended")).to_have_count(0)
    wait_for(lambda: hub.workspace(user)["vram_used_mb"] == 0)


@pytest.mark.parametrize("then", ["input()", "pass"], ids=["its parent lives", "its parent has ended"])
def test_the_watchdog_also_ends_the_children_that_would_keep_the_memory(hub, then):
    user = hub.add_tiny_user()
    hub.start(user, SHARE)
    bystander = hub.popen(user, "bash", "-c", "(sleep 100; true) & echo; wait $!")
    bystander.stdout.readline()
    code = f"from gpu import *; use(); take_unannounced({CAP_MB + 200}); fork_a_worker(); {then}"
    hub.popen(user, "python3", "-c", code).stdout.readline()
    assert "its largest GPU process was ended" in wait_for(lambda: hub.workspace(user)["message"])
    wait_for(lambda: hub.workspace(user)["vram_used_mb"] == 0)
    assert bystander.poll() is None


def test_a_damaged_ledger_harms_neither_the_service_nor_the_neighbour(hub):
    vandal, neighbour = hub.add_tiny_user(), hub.add_tiny_user()
    for user in (vandal, neighbour):
        hub.start(user, SHARE)
    service, log_length = hub.pid("service"), len(hub.log)
    for content in ("b''", "b'\\xff' * 20000", "random.Random(1).randbytes(16448)", "b'x' * 70"):
        code = (
            "import glob, random, time\nfolder = '/run/labpod-guard/'\n"
            "for path in [folder + 'ledger', *glob.glob(folder + 'card-*')]: "
            f"open(path, 'wb').write({content})\ntime.sleep(0.7)"
        )
        hub.python(vandal, code)
        assert hub.request("GET", f"/services/labpod/workspaces/{vandal}").ok
    output, _ = hub.popen(vandal, "python3", "/opt/programs/gpu.py", "1").communicate()
    assert "gets no GPU memory" in output

    hold(hub, neighbour, "gpu.allocate(1000)")
    wait_for(lambda: hub.workspace(neighbour)["vram_used_mb"] == 1200)
    assert hub.pid("service") == service
    assert "Traceback" not in hub.log[log_length:]


def test_a_programs_fault_is_shown_to_the_cards_tenants_alone_and_the_card_stays_in_service(hub):
    users = [hub.add_tiny_user() for _ in range(3)]
    for user, options in zip(users, (SHARE, SHARE, {"gpu_mode": "whole"}), strict=True):
        hub.start(user, options)
    shared, whole = (hub.workspace(user)["devices"][0] for user in users[1:])
    for code in (63, 92, 93, 121):
        hub.simulator.raise_xid(whole, code)
    for code in (8, 11, 32, 69, 94, 31):
        hub.simulator.raise_xid(shared, code)
    for user in users[:2]:
        wait_for(lambda: "(Xid 31): a program on it made an error" in (hub.workspace(user)["message"] or ""))  # noqa: B023
    assert hub.workspace(users[2])["message"] is None
    assert "unavailable" not in [gpu["state"] for gpu in hub.gpus()]


WITHOUT_LIBDL = "import glob, os; [os.remove(path) for path in glob.glob('/usr/lib/*/libdl.so.2')]"
IGNORES_PRELOAD = """
import glob, os
for path in glob.glob("/usr/lib*/ld-linux*"):
    loader = open(path, "rb").read().replace(b"/etc/ld.so.preload", b"/etc/ld.so.nothing")
    os.remove(path)
    open(path, "wb").write(loader)
    os.chmod(path, 0o755)
"""


@pytest.mark.parametrize("change", [WITHOUT_LIBDL, IGNORES_PRELOAD], ids=["no libdl", "a loader like musl's"])
def test_an_image_that_cannot_load_the_guard_is_reported_and_not_run(hub, change):
    hub.derive_image("localhost/changed", hub.details["image"], change)
    told = hub.start_fails(hub.add_user(), {**SHARE, "image": "localhost/changed"})
    assert "The image localhost/changed cannot load the guard" in told
    assert hub.holds_nothing()


def test_a_hub_on_slow_cards_with_large_contexts_and_other_compute_modes(tmp_path, log_in):
    cards = [
        {"name": "NVIDIA H100", "memory_mb": 81920, "context_mb": 530, "wake_s": 7},
        {"name": "NVIDIA L4", "memory_mb": 24000, "compute_mode": "exclusive"},
        {"name": "NVIDIA T4", "memory_mb": 16000, "compute_mode": "prohibited"},
    ]
    (tmp_path / "host.json").write_text(json.dumps({"gpus": cards}))
    with Demo(tmp_path / "demo", tmp_path / "host.json") as hub:
        user = hub.add_tiny_user()
        wait_for((hub.folder / "labpod-state/contexts.json").exists)
        page = log_in(hub, user)
        page.click("#start")
        choose(page, "mode-shared", gpu_memory_mb="500")
        page.click(START)
        expect(page.locator("#labpod-gpu_memory_mb-problem")).to_contain_text(
            "The least that can work is 530 MB"
        )

        assert hub.start(user, {**SHARE, "compute_percent": 100})["devices"] == [hub.gpus()[0]["uuid"]]
        assert hub.python(user, "from gpu import *; use(); print(free_and_total_mb()[0])") == str(
            CAP_MB - 530
        )
        other = hub.add_tiny_user()
        assert "You asked for a 4,096 MB share" in hub.start_fails(other, SHARE)
        assert hub.start(other, {"gpu_mode": "whole"})["devices"] == [hub.gpus()[1]["uuid"]]
        assert [gpu["state"] for gpu in hub.gpus()] == ["shared", "whole", "excluded"]
        assert "NVML gave no answer" not in hub.log
        hub.stop_everything()
