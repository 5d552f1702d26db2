"""The VRAM cap in real workspaces. A whole card, which has no guard, is the control."""

import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from ..native import compile_program
from .harness import PATIENCE_S, PROGRAMS, wait_for

sys.path.append(str(PROGRAMS))
from promises import CAP_MB, PROMISES

SHARE = {"gpu_mode": "shared", "gpu_memory_mb": CAP_MB}
SELFTEST = "import sys; from labpod_spawner.cli.main import main; sys.exit(main(['selftest', '--json']))"
# Local memory for a larger stack is taken by no call that the guard could refuse.
UNSEEN = (
    "gpu.call(gpu.driver.cuCtxSetLimit, gpu.driver.CUlimit.CU_LIMIT_STACK_SIZE, {} * gpu.MB // (108 * 2048))"
)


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
    def test_a_promise_holds_and_fails_without_the_guard(self, pair, promise):
        hub, guarded, bare = pair
        command = ("env", "LINKED_PROGRAM=/tmp/linked", "python3", "/opt/programs/promises.py", promise)
        hub.run(guarded, *command)
        output, _ = hub.popen(bare, *command).communicate()
        assert "AssertionError" in output

    def test_a_program_without_cuda_notices_nothing(self, pair):
        hub, guarded, bare = pair
        assert hub.run(guarded, "/tmp/bystander") == hub.run(bare, "/tmp/bystander")
        assert hub.run(guarded, "/tmp/bystander").startswith("RTLD_NEXT works\nCUDA not found, error set")
        assert "libguard" in hub.run(guarded, "cat", "/proc/self/maps")
        assert "libguard" not in hub.run(bare, "cat", "/proc/self/maps")

    def test_the_cap_holds_for_root_who_can_write_only_the_workspaces_own_ledger(self, pair):
        hub, guarded, _ = pair
        script = f"""
env -i /tmp/linked {(CAP_MB + 1) * 2**20}; echo $?
for file in /etc/ld.so.preload /run/labpod-guard/*; do true 2>/dev/null >>$file && echo $file; done; true
"""
        said = hub.podman.run("exec", "--user=0", hub.container(guarded), "bash", "-c", script)
        assert said.split() == ["2", "/run/labpod-guard/ledger"]

    def test_nvml_replaces_the_estimate_and_charges_what_no_hook_sees(self, pair):
        hub, guarded, _ = pair
        kernel = hub.kernel(guarded)
        kernel.run_on_gpu("")
        wait_for(lambda: kernel.run("print(gpu.free_and_total_mb()[0])") == str(CAP_MB - 200))
        kernel.run(UNSEEN.format(864))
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
    largest = hold(hub, offender, UNSEEN.format(4320))

    assert largest.wait(PATIENCE_S) == 137
    page = log_in(hub, offender)
    page.click("#labpod-workspaces a")
    expect(page.locator(".labpod-message")).to_contain_text(
        "held 5,220 MB of VRAM with a cap of 4,096 MB, so its largest GPU process was ended"
    )
    assert [process.poll() for process in spared] == [None, None]
    assert hub.request("GET", f"/user/{offender}/api/status").ok
    assert hub.workspace(neighbour)["message"] is None


def test_a_small_excess_is_ended_only_once_it_harms_a_neighbour(hub):
    offender, neighbour = hub.add_tiny_user(), hub.add_user()
    hub.start(offender, SHARE)
    hub.start(neighbour, {**SHARE, "gpu_memory_mb": 81152 - CAP_MB})
    slightly_over = hold(hub, offender, UNSEEN.format(4104 - 108))
    kernel = hub.kernel(neighbour)
    kernel.run_on_gpu("")
    with pytest.raises(subprocess.TimeoutExpired):
        slightly_over.wait(5)

    all_of_its_cap = f"print(gpu.outcome(gpu.driver.cuMemAlloc, {81152 - CAP_MB - 200} * gpu.MB))"
    assert kernel.run(all_of_its_cap) == "OUT_OF_MEMORY"
    assert slightly_over.wait(PATIENCE_S) == 137
    assert kernel.run(all_of_its_cap) == "SUCCESS"


def test_a_damaged_ledger_harms_neither_the_service_nor_the_neighbour(hub):
    vandal, neighbour = hub.add_tiny_user(), hub.add_tiny_user()
    for user in (vandal, neighbour):
        hub.start(user, SHARE)
    service, log_length = hub.pid("service"), len(hub.log)
    for content in ("b''", "b'\\xff' * 20000", "random.Random(1).randbytes(16448)", "b'x' * 70"):
        code = (
            f"import random, time; open('/run/labpod-guard/ledger', 'wb').write({content}); time.sleep(0.7)"
        )
        hub.python(vandal, code)
        assert hub.request("GET", f"/services/labpod/workspaces/{vandal}").ok
    output, _ = hub.popen(vandal, "python3", "/opt/programs/gpu.py", "1").communicate()
    assert "gets no GPU memory" in output

    hold(hub, neighbour, "gpu.allocate(1000)")
    wait_for(lambda: hub.workspace(neighbour)["vram_used_mb"] == 1200)
    assert hub.pid("service") == service
    assert "Traceback" not in hub.log[log_length:]


def test_a_fault_is_shown_to_every_tenant_of_the_card_and_to_nobody_else(hub):
    users = [hub.add_tiny_user() for _ in range(3)]
    for user, options in zip(users, (SHARE, SHARE, {"gpu_mode": "whole"}), strict=True):
        hub.start(user, options)
    hub.simulator.raise_xid(hub.workspace(users[0])["devices"][0], 31)
    for user in users[:2]:
        assert "(Xid 31): a program on it made an error" in wait_for(lambda: hub.workspace(user)["message"])  # noqa: B023
    assert hub.workspace(users[2])["message"] is None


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


def test_selftest_passes_with_no_podman(simulate):
    """It runs on the host, where it may take priority over the other tests."""
    machine = simulate("workstation")
    report = json.loads(machine.popen("-c", SELFTEST, PATH="").communicate()[0])
    driver_checks = [check for check in report["checks"] if not check["name"].startswith(("PyTorch", "JAX"))]
    assert [check["status"] for check in driver_checks] == ["passed"] * 11, driver_checks
    assert (report["ok"], report["driver"]) == (True, "simulated")


def test_selftest_refuses_a_card_in_use(hub):
    user = hub.add_tiny_user()
    hub.start(user, {"gpu_mode": "whole"})
    hold(hub, user, "pass")
    refused = hub.popen(user, "python3", "-c", SELFTEST)
    assert "Card 0 is in use by process" in refused.communicate()[0]
    assert refused.returncode == 1
