"""The words of every reason and notice, by its code.

| In a sentence | Gives |
|---|---|
| `{name}` | That figure: text as it is, a number, or the words of another reason |
| `{name:mb}`, `:gb`, `:duration`, `:time` | A size in MB, a length in seconds or a Unix time, in words |
| `{name:#card}`, `{name:is}` | "1 card" or "2 cards"; "is" or "are" |
| `{name:and}`, `:list`, `:commas` | Several reasons as a list, where `{name}` gives one after another |
| `{name:?A\\|B}` | A if the figure is set, and otherwise B, which may be left out. |
| `{you}`, `{your}`, `{You}`, `{Your}` | That word for the owner, and the owner's name for anyone else |
| `{own:?A}`, `{full:?A}` | A only for the owner; A only where there is room for a program's output |

So advice goes inside `{own:?...}`: an admin who reads it has nothing to save or to restart.
"""

_KEPT = "{Your} files are kept."
_TELL = "{own:? Please tell your admin.}"
_NOTE = "{note:? The reason: {note}}"
_RESERVATION = 'the {is_maintenance:?maintenance|reservation} "{name}"'

_STOPS = {
    "idle": "It was stopped because its GPU was idle for {timeout_s:duration}. " + _KEPT,
    "lease": "It was stopped because its lease of {lease_s:duration} ended. " + _KEPT,
    "unopened": "It was stopped because it started from the queue, nobody opened it, and someone else was waiting. "
    + _KEPT,
    "reservation": f"It was stopped for {_RESERVATION}. {_KEPT}",
    "time_limit": "It ran out of time, and was stopped. Its time limit was {limit_s:duration}."
    "{attempts:? That was the last of its {attempts} attempts.}",
    "gave_way": "{title:?It gave way to {title}|It had borrowed its GPU, and gave way to work that needed it}.",
    "card_lost": "It was stopped, because its GPU failed.",
    "idle_job": "It was stopped because it did not use its GPU for {timeout_s:duration}.",
    "needed_job": "{job:?Job {job}|It} was cancelled, because job {other} {has_failed:?failed|was cancelled}.",
    "task_failed": "The first to fail was {task}. {why}",
    "tasks_cancelled": "None failed.",
    "sweep_ended": "Its sweep ended before its turn. {why}",
    "stopped": "It was stopped by {by}." + _NOTE,
    "cancelled": "{job:?Job {job}|It} was cancelled by {by_owner:?its owner, }{by}." + _NOTE,
    # With the sentence that an earlier release stored.
    "cancelled_earlier": "{text}",
    "kept_its_gpu": "It was stopped, because its GPU could not be taken from it.{why:? {why}} " + _KEPT,
    "owner_deleted": "It was cancelled, because its owner was deleted.",
    "owner_blocked": "It was cancelled, because its owner was blocked.",
    "forgotten": "The Hub had lost track of it, so it was stopped.",
    "from_a_backup": "The hub was restored from a backup, and it may have run since."
    "{own:? Run it again if it has not.}",
}

_NOT_AGAIN = "{is_job:?{is_retried:?| It was not run again.}}"
_MET_CAP = (
    "{cap_mb:? It had met its VRAM cap of {cap_mb:mb}: it asked for {asked_mb:mb} with {left_mb:mb} left.}"
)

# Why a container ended that nobody had stopped.
_ENDS = {
    "exited": "{is_job:?It ended with exit code {exit_code}{signal:?, which stands for {signal}}|"
    "Its server {exit_code:?ended with exit code {exit_code}|shut down}}." + _MET_CAP,
    "killed": "It was killed with SIGKILL, and no lack of RAM was reported." + _MET_CAP,
    "ran_out_of_ram": "{is_job:?It ran out of RAM. Its limit was {limit_mb:gb}, and /dev/shm counts towards that.|"
    "It was killed for lack of RAM: its limit is {limit_mb:gb}, and less when the machine is full. Files in /dev/shm "
    "count towards that.}",
    "machine_restarted": "{is_job:?It {is_retried:?ended|failed}, because the machine restarted."
    + _NOT_AGAIN
    + "|"
    "It stopped because the machine restarted. {Your} files are as {you} last saved them.}",
    "stopped_outside": "Its container was stopped outside the Hub, as at a shutdown." + _NOT_AGAIN,
    "cut_short": "{what} while it was starting.{own:? Please start it again.}",
    "container_removed": "Its container was removed outside the Hub{is_job:?, so how it ended is not known}.",
    "container_stopped": "Its container stopped, most likely because the machine restarted." + _NOT_AGAIN,
    "container_gone": "Its container is gone, so how it ended is not known." + _NOT_AGAIN,
    "pod_deleted": "Its pod was deleted outside the Hub." + _NOT_AGAIN,
    "pod_ended": "Kubernetes ended it. It said: {said}",
}

_LEAVING_THE_QUEUE = {
    "taken_out": "It was taken out of the queue by {by}." + _NOTE,
    "server_deleted": "It left the queue, because its server was deleted.",
    "start_cancelled": "It left the queue, because its start was cancelled.",
    "expired": "It left the queue after waiting {timeout_s:duration}.{last:? {last}}",
    "no_longer_possible": "It left the queue, because it can no longer be granted. {text}",
    "failed_starts": "It left the queue, because its start failed {count} times. {text}",
}

_ASKED = "{size:?{size} is busy. It needs|{You} asked for}"
_WHOLE = _ASKED + " {count:#whole GPU}"
_SHARE = _ASKED + " a {vram_mb:mb} share with {percent}% compute"
_SLICE = _ASKED + " a {profile:?{profile}|MIG} slice"
_HOLDS = ", and {you} already {own:?hold|holds} {held} of {own:?your|their} limit of {limit}."
_GPUS_ARE = "{count:#GPU} {count:is}"

# Why a request does not fit now, what keeps cards from it, and what its owner could have instead.
_NO_ROOM = {
    "saved": "{why} {Your} workspace is saved{own:?: start it later, or "
    "{own_limit:?stop another of yours first|{instead:?{instead}|choose again}}}.",
    "driver_down": "The GPU driver is not answering{own:?, so please tell your admin}.",
    "no_cards": _WHOLE
    + " and {free:?{free}|none} {free:is} free{on_one_node:? on one node}{of_one_model:? of one model}.",
    "no_share": _SHARE + ", and {has_less:?it does not fit|no card has room}.",
    "no_slice": _SLICE + " and none is free.",
    "no_ram": "It needs {memory_mb:gb} of RAM, and {free_mb:gb} is free.",
    "own_cards": _WHOLE + _HOLDS,
    "own_slices": _SLICE + _HOLDS,
    "own_compute": _SHARE + ", and {left}% is left of {your} limit of {limit}%.",
    "own_vram": _SHARE + ", and {left_mb:mb} is left of {your} limit of {limit_mb:mb}.",
    "own_ram": "{left_mb:gb} of RAM is left of {your} limit of {limit_gb:g} GB.",
    "own_cpus": "{left:g} CPUs are left of {your} limit of {limit:g}.",
    "own_budget": "{hours:?{Your} budget of {hours:,g} GPU-hours a week is used up{at:? until {at:time}}|"
    "{Your} budget is 0 GPU-hours, so only a job with `--preemptible` gets a GPU}.",
    "borrowed": "The GPU is {own:?yours|{your}} in about a minute: "
    "{count:#job} that borrowed it {count:is} giving way.",
    "held_back": "{cards:list}.",
    "cards_drained": _GPUS_ARE + " taken out of service by an admin",
    "cards_faulty": _GPUS_ARE + " out of service with a fault",
    "cards_reserved": _GPUS_ARE + " kept for {title}",
    "cards_kept": _GPUS_ARE + " kept for someone ahead in the queue",
    "cards_overrun": _GPUS_ARE + " holding more for a share than its cap",
    "cards_outside": _GPUS_ARE + " in use by a program outside the Hub",
    "take_cards": "take {count} now",
    "take_share": "take up to {vram_mb:mb} with {percent}% now",
    "take_slice": "take a {profile} slice now",
    "take_cpu": "choose CPU only",
}

# Why a ticket waits, besides those.
_WAITS = {
    "own_cpu_jobs": "{Your} jobs with no GPU run {limit} at a time.",
    "other_jobs": "It waits for {others:?jobs|job} {first}{others:?, {others}}{more:? and {more} more}.",
    "earlier_tasks": "It waits for the tasks before it.",
    "next_task": "{has_begun:?The next one waits. }{why}",
    "next_attempt": "Attempt {number} of {most} waits. {why}",
    "card_must_empty": "A shared GPU has room, but is left to empty for someone who has had less GPU time.",
    "gave_way_waits": "It gave way, and waits again with its attempts intact. {why}",
    "only_borrows": "It asks for more than {your} caps allow, so it waits until it can borrow that much.",
    "could_borrow": "{own:?With `--preemptible`, it could borrow an idle GPU now.}",
    "nothing_to_borrow": "It will borrow a GPU if one stands idle sooner.",
    "job_ram": "It waits for RAM: it needs {needs_mb:gb}, and {left_mb:gb} is left. "
    "{for_workspaces:?Workspaces use|Other jobs and workspaces have} the rest.",
    "seat_to_come": "It waits for a seat in {title}.",
    # Why it has no expected start.
    "no_time_no_end": "Someone who holds or is due a GPU that it needs has no time limit.",
    "no_time_own": "It waits for a workspace of {own:?your|their} own to stop.",
    "no_time_ram": "It needs RAM that workspaces use, and they may keep it.",
    "no_time_out_of_service": "A GPU that it needs is out of service.",
    "no_time_borrows": "It runs only when nobody else wants the GPUs.",
    "no_time_budget": "It needs a budget.",
    "no_time_far": "The queue and the reservations leave no gap for it in the next {horizon_s:duration}.",
    "no_time_expires": "Its turn may take until {at:time}, and a workspace leaves the queue after "
    "{timeout_s:duration}.",
}

# What a ticket's place says. `{why}` is one of the reasons above.
_PLACES = {
    "in_queue": "It is number {position} in the queue.",
    "expected": "It is expected to start at {at:time}.",
    "no_estimate": "No start time can be given. {why}",
    "will_retry": "Its turn has come, and its start will be tried again. {why}",
    "starting": "It is starting.",
    "will_stop": "It will be stopped at {at:time}, for {title}.",
}

_TO = "{is_limited:?%s|no limit on %s}"

# Where someone stands in the order, and the limits of an exception.
_STANDINGS = {
    "standing": "{You} {own:?have|has} had {hours:,g} GPU-hours this week{weight:?, at a weight of {weight:g}}"
    "{others:?, and {others}}.{misleads:? The order also goes by weights, and by how long ago each hour was.}",
    "others_had": "the {is_one:?other who waits has|others who wait have} had {least:,g}{least_by:? ({least_by})}"
    "{differ:? to {most:,g}{most_by:? ({most_by})}}",
    "budget_left": "{left:,g} GPU-hours are left of {your} budget of {budget:,g} a week.",
    "on_a_loan": "It borrows its GPU, and gives way if anyone needs that.",
    "tasks_on_loans": "Of those that run, {count:,} {count:is} on a borrowed GPU.",
    "raised_max_gpu_count": _TO % ("{to:#whole GPU}", "whole GPUs"),
    "raised_max_mig_slices": _TO % ("{to:#MIG slice}", "MIG slices"),
    "raised_max_gpu_memory_mb": _TO % ("{to:gb} of VRAM in shares", "VRAM in shares"),
    "raised_max_compute_percent": _TO % ("{to}% of compute in shares", "compute in shares"),
    "raised_max_gpu_hours": _TO % ("{to:,g} GPU-hours a week", "GPU-hours"),
    "raised_max_job_time": "jobs of {to:duration}",
    "raised_max_lease": _TO % ("leases of {to:duration}", "leases"),
}

# Why a start failed. An engine's own account is the free `text` of `fault`, and speaks to nobody.
_STARTS = {
    "fault": "{text}" + _TELL + "{said:? It said: {said}}",
    "registry_down": "{text}" + _TELL + "{said:? It said: {said}}",
    "server_failed": "{Your} server {what:?{what}|stopped while starting{exit_code:?, with exit code {exit_code}}}."
    "{offers_safe_mode:? The cause may be in {your} home: {suspects}. Safe mode "
    "(the option safe_mode) starts once without these, so that {you} can mend them.}"
    "{output:?{full:? Its last output:\n{output}}| It printed nothing.}",
    "last_output": "{output:?Its last output:\n{output}}",
    "server_gone": "{Your} server ended just after it started.",
    "no_answer": "{Your} server did not answer within {timeout_s:g} s." + _TELL,
    "unreachable": "{Your} server started, but the Hub cannot reach it." + _TELL,
    "not_attached": "The GPU could not be attached to {your} workspace." + _TELL + " CPU only still works.",
    "no_guard": "The image {image} cannot load the guard that holds a shared GPU to its limits."
    "{own:? Choose a whole GPU or a MIG slice, and please tell your admin.}",
    "guard_failed": "The guard for {your} shared GPU could not be set up." + _TELL,
    "cannot_write": "The Hub cannot write its own files." + _TELL,
    "home_unusable": "{Your} home belongs to another user, so {own:?your|the} server cannot open it." + _TELL,
    "home_failed": "{Your} home or team folder could not be set up." + _TELL,
    "no_own_accounts": "This hub cannot run workspaces under {your} own account." + _TELL,
    "no_account": "{You} {own:?have|has} no personal account on this machine." + _TELL,
    "no_limits": "This hub could not work out {your} limits." + _TELL,
    "engine_refused": "{engine} could not run {your} workspace." + _TELL + "{said:? It said: {said}}",
    "pod_refused": "Kubernetes refused {your} workspace." + _TELL + " It said: {said}",
    "pod_unplaced": "Kubernetes found no place for {your} workspace.{own:? Try again, or tell your admin.} "
    "It said: {said}",
    "pod_too_slow": "Kubernetes did not start {your} workspace within {timeout_s:g} s."
    "{own:? Try again, or tell your admin.}{said:? It last said: {said}}",
}

# Why a running workspace cannot take or give back a GPU.
_TAKES = {
    "gpus_stay": "On this hub a running workspace cannot take or give back a GPU. {why}"
    "{own:? Stop it and choose again.}",
    "not_running": "This workspace is not running.",
    "has_a_gpu": "This workspace has a GPU already: {what}.{own:? For another, first give it back: labpod gpu release"
    "{is_share:?. For another size of share: labpod resize}}",
    "gpu_in_use": "{holders:?The GPU is in use by {holders:commas}.|"
    "The GPU could not be put out of this workspace's reach, so it still has it. Something there keeps it open.}",
    "gpu_refused": "This program gets no GPU. {why}",
    "program": "{is_server:?the Jupyter server|{name}} (PID {pid})",
    "notebook": "the kernel of {path}",
    "more_programs": "{count:,} more",
}

# Why a workspace that goes on has lost its GPU, or its place in the queue.
_RELEASES = {
    "released": "The GPU was {by_owner:?given back|taken back by {by}}.",
    "stopped_waiting": "{You} cancelled the wait for a GPU.",
    "gpu_idle": "The GPU was taken back, because it was idle for {timeout_s:duration}.",
    "gpu_unused_while_wanted": "The GPU was taken back, because it did no work for {timeout_s:duration} and someone "
    "was waiting.",
    "gpu_lease": "The GPU was taken back, because its time of {lease_s:duration} ended.",
    "gpu_unopened": "The GPU was taken back, because nobody used it after its turn came, and someone was waiting.",
    "gpu_reserved": f"The GPU was taken back for {_RESERVATION}.",
}

# For the admin who books.
_BOOKINGS = {
    "booked_at": "{title} at {at:time}",
    "clash": "{others:?It clashes with {others:and}|A card that it needs is out of service or in use}"
    "{more:?, and {more} more}{count:?. {fitting} of its {count} seats would fit|"
    ", whose seats would not fit on the other cards}.",
    "seats_lost": "Only {seats} of the {count} seats of {title} at {at:time} have a card. One is missing, out of "
    "service, or in use outside the Hub.",
}

_MAKE_ROOM = "{own:? Delete files that you do not need. Caches in ~/.cache are often large.}"
_STOPS_IN = (
    "{stays:? It will be taken back in {left_s:duration}, which ends the kernels and programs that use it. All else "
    "stays.| This workspace will be stopped in {left_s:duration}.{own:? Save your work.}}"
)
_HOME_IS = "{Your} home is {is_full:?full|nearly full}"
_THIS = "{is_job:?job|workspace}"

# What an owner should know or act on, by the `kind` that the API and the webhook give.
_NOTICES = {
    "idle": {"idle_warning": "{Your} GPU is idle." + _STOPS_IN},
    # Apart from `idle`, whose buttons keep the workspace.
    "idle_job": {
        "idle_job_warning": "Job {job} ({name}) has held a GPU for {idle_s:duration} without using it."
        "{stop_at:? It will be stopped at {stop_at:time}, unless it does.}"
        "{own:? To look inside: labpod exec {job} -- bash. To end it: labpod cancel {job}}",
    },
    "lease": {"lease_warning": "{Your} GPU lease is ending." + _STOPS_IN},
    "reservation": {
        "reservation_warning": "{stays:?{Your} GPU will be taken back at {stop_at:time}, for {title}. That ends the "
        "kernels and programs that use it.|{own:?Save your work: this|This} "
        + _THIS
        + " will be stopped at {stop_at:time}, for {title}.}"
    },
    "ready": {
        "held": "{Your} GPU is ready, and held for {left_s:duration}. Switching restarts this workspace.",
        "started": "{Your} GPU is ready, and {own:?your|the} workspace is running.",
        "gpu_arrived": "{Your} GPU is here: {what}. Nothing was restarted.",
    },
    "gpu_wait": {
        "gpu_wait": "Waiting for a GPU ({what}){position:?: number {position} in the queue}."
        "{starts_at:? It is expected at {starts_at:time}.|"
        "{usual_s:? Programs here usually keep one for {usual_s:duration}.}}"
        "{why:? {why}}{when:? {when}}"
    },
    "gpu_taken": {"gpu_taken": "{why}{ended:? That ended {ended:commas}.} All else runs on."},
    "gpu_missed": {
        "gpu_missed": "{own:?Restart|The owner must restart} {programs:commas}: {is_one:?it|they} looked for a GPU "
        "before there was one, and CUDA never looks again."
    },
    "paused": {
        "paused": "A GPU was held for {you} for {hold_s:duration}, and then went to the next in line. "
        "{Your} place in the queue is paused until {own:?you resume it|it is resumed}."
    },
    "budget": {
        "budget_low": "Only {left:,g} GPU-hours are left of {your} budget of {budget:,g} a week. Then new GPU work "
        "waits, and what runs goes on.",
        "budget_used": "{Your} budget of {budget:,g} GPU-hours a week is used up"
        "{back_at:?, until {back_at:time} at the earliest}. New GPU work waits, unless it is a job with "
        "`--preemptible`.",
    },
    "exception": {"exception": "Until {at:time} {you} may have {limits:and}." + _NOTE},
    "maintenance": {
        "maintenance": "Maintenance of {count:?{count:#GPU}|all GPUs} from {at:time} until {until:time}: {name}"
    },
    # JupyterLab shows only the first 140 characters, so the counts come first.
    "job": {
        "job_news": "{counts:?In the last day, {counts:commas}. }Job {job} ({name}) {state} at {at:time}.{why:? {why}}"
    },
    "memory": {
        "out_of_ram": "Out of RAM at {at:time}: a kernel or program was ended. This workspace's limit is "
        "{limit_mb:gb}, and /dev/shm counts towards it.{own:? Load less at once, or use fewer workers.}",
        "short_of_ram": "The machine ran short of RAM at {at:time}, so {files_mb:?{files_mb:gb} of files in /dev/shm "
        "were deleted|{was_stopped:?it was stopped|{program:?{program}|a kernel or program} was ended}}. "
        "{is_job:?This job was furthest over its|{Your} workspaces were furthest over {own:?your|their}} part, which "
        "was {part_mb:gb} with /dev/shm.{own:? {is_job:?Run it again, or use less.|Use less, or send the work as a "
        "job, which waits for its RAM.}}",
    },
    "processes": {
        "out_of_processes": "At {at:time} a program could not start, because this workspace reached its limit of "
        "{limit:?{limit:,} }processes and threads.{own:? Use fewer workers.}"
    },
    "disk": {
        "home_at_quota": _HOME_IS + ": {used_mb:gb} of {limit_mb:gb}." + _MAKE_ROOM,
        "disk_full": _HOME_IS + ", because the disk of all homes has {free_mb:gb} left."
        "{used_mb:? {own:?Yours|It} takes {used_mb:gb}.}" + _MAKE_ROOM,
        "home_full": "{Your} home is full." + _MAKE_ROOM,
    },
    "ownership": {
        "foreign_home": "Files in {your} home belong to another user, so {you} cannot change them. "
        "{own:?Please tell your admin, who has|Admins have} the command on the GPUs page."
    },
    "install": {
        "installed_outside_home": "Packages that {you} installed outside {own:?your|the} home will be lost when this "
        "workspace stops.{own:? Use pip install, or conda create -n NAME.}"
    },
    "safe_mode": {
        "safe_mode": "This is safe mode, without {your} Jupyter settings and packages."
        "{own:? Mend them in .jupyter or .local, then stop and start again.}"
    },
    "earlier_home": {
        "earlier_home": "This is a new home, because an earlier account named {user} was deleted. Its files are kept, "
        "as the home {home}. If they are {own:?yours, ask your admin to|the same person's, an admin can} run: "
        "labpod-spawner homes --give-back {argument}"
    },
}

# The notices that also go to terminals, each with the command that answers it.
ANSWERS = {
    "idle": "To keep it, run: labpod keep",
    "lease": "To renew the lease, run: labpod renew",
    "reservation": "To have your work go on afterwards, send it as a job: labpod run --help",
    # A program that was ended says only "Terminated".
    "gpu_taken": "To take it again, run: labpod gpu take",
    "budget": "To see what is left, run: labpod gpus",
}

_OVER_CAP = "At {at:time} this " + _THIS + " held {used_mb:mb} of VRAM with a cap of {cap_mb:mb}, "

# What happened to something while it ran, and pieces of other sentences.
_REMARKS = {
    "gpu_fault": "At {at:time} {your} GPU reported a fault (Xid {xid}): {cause}. Work that was running then may have "
    "stopped or given wrong results.{own:?{is_job:?| Restart its kernel and run it again.}}",
    "xid_cause": "{is_failing:?the card itself may be failing|"
    "{by_program:?a program on it made an error|it stopped one program, and works on}}",
    "home_given_back": "{own:?Your|An} admin has given {your} earlier home back. {You} {own:?get|gets} it at the first "
    "start after all {own:?your|their} workspaces and jobs have stopped. What {own:?you|they} have made since will be "
    "in its folder {folder}.",
    "gpu_missing": "At {at:time} {your} GPU went missing."
    "{own:?{is_job:?| Save your work, then restart this workspace.}}",
    "server_over_cap": _OVER_CAP + "in its server itself. Please stop it.",
    "process_over_cap": _OVER_CAP + "so its largest GPU process was ended: {name} (PID {pid}, {its_mb:mb})."
    "{own:? Use less, or start with a larger share.}",
    "job_stands": "Job {job} {state}.{why:? {why}}",
    "of_task": "Of {task}: {why}",
    "task_counts": "{count:#task}: {counts:commas}.",
    "in_state": "{count:,} {state}",
    "peaked": "It peaked at {peak_mb:gb} of {limit_mb:gb}.{flags:?{own:? `{flags}` would do.}}",
    "ask_for_more": "{is_ram:?It needs more RAM|It needs more GPU memory}{own:?{flags:?: run it again with `{flags}`|"
    ", and this hub offers no more for such a job: have it use less}}.",
    "gpu_unused": "It never used its GPU.{own:? If it needs none, it starts sooner without one.}",
    "try_requeue": "{own:?If it can resume from a checkpoint, `--requeue 3` gives it three more attempts.}",
    "job_count": "{count:#job} {state}",
    # Free text that may speak to the owner: a refusal, or a message that an earlier release stored.
    "told": '{own:?{text}|{You} was told: "{text}"}',
    "several": "{reasons}",
    "job_note": "{text}",
    "last_words": "Its log ends: {text}",
    "full_slice": "It ran out of GPU memory: its MIG slice has {vram_mb:mb}. PyTorch reports that as an internal "
    "assertion about NVML.{own:? Use a smaller batch, or a larger size.}",
}

NOTICE_KINDS = {code: kind for kind, codes in _NOTICES.items() for code in codes}
SENTENCES = _STOPS | _ENDS | _LEAVING_THE_QUEUE | _NO_ROOM | _WAITS | _PLACES | _STARTS | _BOOKINGS | _REMARKS
SENTENCES |= (
    _STANDINGS | _TAKES | _RELEASES | {code: _NOTICES[kind][code] for code, kind in NOTICE_KINDS.items()}
)
