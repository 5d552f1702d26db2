BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0011');
CREATE TABLE conditions (
	job_id TEXT NOT NULL, 
	on_id TEXT NOT NULL, 
	on_number INTEGER NOT NULL, 
	needs_success BOOLEAN NOT NULL, 
	PRIMARY KEY (job_id, on_id)
);
INSERT INTO "conditions" VALUES('2','1',1,1);
CREATE TABLE events (
	id INTEGER NOT NULL, 
	at FLOAT NOT NULL, 
	workload_id INTEGER, 
	card TEXT, 
	kind TEXT NOT NULL, 
	reason JSON, 
	figures JSON NOT NULL, 
	is_new BOOLEAN NOT NULL, awaits_mail BOOLEAN DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "events" VALUES(1,1800000000.001,2717351929524152559,NULL,'queued',NULL,'{}',0,0);
INSERT INTO "events" VALUES(2,1.80000000100199985496e+09,2717351929524152559,NULL,'granted',NULL,'{"devices": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"], "vram_mb": 81920}',0,0);
INSERT INTO "events" VALUES(3,1.80000000100199985496e+09,2717351929524152559,NULL,'served',NULL,'{"waited_s": 1.000999927520752}',0,0);
INSERT INTO "events" VALUES(4,1.80000000100199985496e+09,2717351929524152559,NULL,'run_started',NULL,'{"from_queue": true}',0,0);
INSERT INTO "events" VALUES(5,1.800000009001999855e+09,2717351929524152559,NULL,'task_ended',NULL,'{"state": "succeeded", "exit_code": 0}',0,0);
INSERT INTO "events" VALUES(6,1.800000009001999855e+09,353068750246604328,NULL,'queued',NULL,'{}',0,0);
INSERT INTO "events" VALUES(7,1.800000009001999855e+09,2717351929524152559,NULL,'grant_ended',NULL,'{"devices": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"]}',0,0);
INSERT INTO "events" VALUES(8,1.800000009001999855e+09,2717351929524152559,NULL,'run_ended',NULL,'{"exit_code": 0}',0,0);
INSERT INTO "events" VALUES(9,1.800000009001999855e+09,353068750246604328,NULL,'granted',NULL,'{"devices": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"], "vram_mb": 81920}',0,0);
INSERT INTO "events" VALUES(10,1.800000009001999855e+09,353068750246604328,NULL,'served',NULL,'{"waited_s": 0.0}',0,0);
INSERT INTO "events" VALUES(11,1.800000009001999855e+09,353068750246604328,NULL,'run_started',NULL,'{"from_queue": true}',0,0);
INSERT INTO "events" VALUES(12,1.80000071200199985507e+09,353068750246604328,NULL,'queued',NULL,'{}',0,0);
INSERT INTO "events" VALUES(13,1.80000071200199985507e+09,353068750246604328,NULL,'grant_ended',NULL,'{"devices": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"]}',0,0);
INSERT INTO "events" VALUES(14,1.80000071200199985507e+09,353068750246604328,NULL,'run_ended','{"code": "time_limit", "figures": {"limit_s": 600.0, "is_retried": true}}','{"exit_code": 143}',0,0);
CREATE TABLE grants (
	id INTEGER NOT NULL, 
	run_id TEXT NOT NULL, 
	granted JSON NOT NULL, 
	state TEXT NOT NULL, 
	began_at FLOAT NOT NULL, 
	since FLOAT NOT NULL, 
	leased_at FLOAT NOT NULL, 
	lease_stops_at FLOAT, 
	ended_at FLOAT, 
	PRIMARY KEY (id), 
	FOREIGN KEY(run_id) REFERENCES runs (id)
);
INSERT INTO "grants" VALUES(1,'a8f45b8b19764010b343379b53c2456f','{"mode": "whole", "devices": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"], "cards": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"], "model": "NVIDIA A100-SXM4-80GB", "mig_profile": null, "vram_limit_mb": 81920, "compute_percent": null, "machine_part": 0.25, "seat": null}','held',1.80000000100199985496e+09,1.80000000100199985496e+09,1.80000000100199985496e+09,NULL,1.800000009001999855e+09);
INSERT INTO "grants" VALUES(2,'60088cba35ff46aa96bfb7d62636ac37','{"mode": "whole", "devices": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"], "cards": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"], "model": "NVIDIA A100-SXM4-80GB", "mig_profile": null, "vram_limit_mb": 81920, "compute_percent": null, "machine_part": 0.25, "seat": null}','held',1.800000009001999855e+09,1.800000009001999855e+09,1.800000009001999855e+09,NULL,1.80000071200199985507e+09);
CREATE TABLE jobs (
	id TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	task INTEGER, 
	workload_id INTEGER NOT NULL, 
	request JSON, 
	private_bytes INTEGER NOT NULL, 
	submitted_at FLOAT NOT NULL, 
	state TEXT NOT NULL, 
	ended_at FLOAT, 
	defaults JSON, 
	must_end JSON, 
	tally JSON, 
	needs JSON, 
	again_as TEXT, 
	PRIMARY KEY (id), 
	UNIQUE (workload_id), 
	FOREIGN KEY(workload_id) REFERENCES workloads (id)
);
INSERT INTO "jobs" VALUES('1',1,NULL,1881995298791556509,'{"command": ["works"], "options": {"gpu_mode": "whole", "gpu_count": 1}, "time_limit_s": 600.0, "name": "works", "cwd": null, "server": "", "private": null, "after": [], "after_any": [], "array": "0-3%1", "requeue": 1, "snapshot": null}',98,1800000000.001,'running',NULL,NULL,NULL,'{"made": 2, "succeeded": 1, "failed": 0, "cancelled": 0, "started_at": 1800000001.0019999}','{"peak_vram_mb": 9216, "peak_memory_mb": null, "busy_s": 0.0, "measured_s": 4.0, "vram_limit_mb": 81920, "memory_limit_mb": 1024, "enough_mb": 12288, "lacked": null, "larger": null}',NULL);
INSERT INTO "jobs" VALUES('1_0',1,0,2717351929524152559,NULL,0,1800000000.001,'succeeded',1.800000009001999855e+09,NULL,NULL,NULL,'{"peak_vram_mb": 9216, "peak_memory_mb": null, "busy_s": 0.0, "measured_s": 3.0, "vram_limit_mb": 81920, "memory_limit_mb": 1024, "enough_mb": 12288, "lacked": null, "larger": null}',NULL);
INSERT INTO "jobs" VALUES('2',2,NULL,3746627552133072026,'{"command": ["works"], "options": {"gpu_mode": "none"}, "time_limit_s": 86400.0, "name": "works", "cwd": null, "server": "", "private": null, "after": ["1"], "after_any": [], "array": null, "requeue": 0, "snapshot": null}',98,1.80000000000199985496e+09,'queued',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES('1_1',1,1,353068750246604328,NULL,0,1800000000.001,'queued',NULL,NULL,NULL,NULL,'{"peak_vram_mb": 100, "peak_memory_mb": null, "busy_s": 0.0, "measured_s": 1.0, "vram_limit_mb": 81920, "memory_limit_mb": 1024, "enough_mb": 1024, "lacked": null, "larger": null}',NULL);
CREATE TABLE mail_codes (
	id INTEGER NOT NULL, 
	account TEXT NOT NULL, 
	address TEXT NOT NULL, 
	code TEXT NOT NULL, 
	asked_at FLOAT NOT NULL, 
	tries_left INTEGER NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE notification_choices (
	account TEXT NOT NULL, 
	unwanted JSON NOT NULL, 
	address TEXT, 
	problem TEXT, 
	PRIMARY KEY (account)
);
INSERT INTO "notification_choices" VALUES('key-0','["ready"]',NULL,NULL);
CREATE TABLE owners (
	id INTEGER NOT NULL, 
	account TEXT NOT NULL, 
	name TEXT NOT NULL, 
	home TEXT NOT NULL, 
	deleted BOOLEAN NOT NULL, groups JSON, served_at FLOAT, host_key TEXT, volume TEXT, waits_for_home TEXT, is_leaving BOOLEAN DEFAULT '0' NOT NULL, stamp INTEGER DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (home)
);
INSERT INTO "owners" VALUES(1,'key-0','ann','ann',0,'[]',1.800000009001999855e+09,NULL,NULL,NULL,0,1079598608168802600);
CREATE TABLE position (
	history INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	checkpointed INTEGER NOT NULL, 
	file_changed_ns INTEGER NOT NULL, 
	job_ids_after INTEGER NOT NULL
);
INSERT INTO "position" VALUES(864254527139841762,16,1,1798898902953783519,0);
CREATE TABLE reservations (
	id TEXT NOT NULL, 
	reservation JSON NOT NULL, stamp INTEGER DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE runs (
	id TEXT NOT NULL, 
	workload_id INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	limits JSON NOT NULL, 
	location JSON, 
	from_queue BOOLEAN NOT NULL, 
	owners_grace_s INTEGER, 
	reason JSON, 
	exit_code INTEGER, 
	created_at FLOAT NOT NULL, 
	began_at FLOAT, 
	started_at FLOAT, 
	active_at FLOAT, 
	kept_until FLOAT, 
	exited_at FLOAT, 
	ended_at FLOAT, needs JSON, 
	PRIMARY KEY (id), 
	FOREIGN KEY(workload_id) REFERENCES workloads (id)
);
INSERT INTO "runs" VALUES('a8f45b8b19764010b343379b53c2456f',2717351929524152559,'ended','{"memory_mb": 1024, "cpus": null, "image": "image", "kept_shm_mb": null, "wanted_memory_mb": null}','{"container_id": "a8f45b8b19764010b343379b53c2456f", "pid": 1, "port": 1, "unapplied_limits": [], "ready_uptime_s": null}',1,10,NULL,0,1.80000000100199985496e+09,1.80000000100199985496e+09,1.80000000100199985496e+09,NULL,NULL,1.800000009001999855e+09,1.800000009001999855e+09,'{"peak_vram_mb": 9216, "peak_memory_mb": null, "busy_s": 0.0, "measured_s": 3.0, "vram_limit_mb": 81920, "memory_limit_mb": 1024, "enough_mb": 12288, "lacked": null, "larger": null}');
INSERT INTO "runs" VALUES('60088cba35ff46aa96bfb7d62636ac37',353068750246604328,'ended','{"memory_mb": 1024, "cpus": null, "image": "image", "kept_shm_mb": null, "wanted_memory_mb": null}','{"container_id": "60088cba35ff46aa96bfb7d62636ac37", "pid": 1, "port": 1, "unapplied_limits": [], "ready_uptime_s": null}',1,10,'{"code": "time_limit", "figures": {"limit_s": 600.0, "is_retried": true}}',143,1.800000009001999855e+09,1.800000009001999855e+09,1.800000009001999855e+09,NULL,NULL,1.80000071200199985507e+09,1.80000071200199985507e+09,'{"peak_vram_mb": 100, "peak_memory_mb": null, "busy_s": 0.0, "measured_s": 1.0, "vram_limit_mb": 81920, "memory_limit_mb": 1024, "enough_mb": 1024, "lacked": null, "larger": null}');
CREATE TABLE ssh_logins (
	id TEXT NOT NULL, 
	owner_id INTEGER NOT NULL, 
	server TEXT NOT NULL, 
	token_hash TEXT NOT NULL, 
	public_key TEXT NOT NULL, 
	title TEXT NOT NULL, 
	fingerprint TEXT NOT NULL, 
	expires_at FLOAT NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(owner_id) REFERENCES owners (id)
);
CREATE TABLE tickets (
	id INTEGER NOT NULL, 
	workload_id INTEGER NOT NULL, 
	options JSON NOT NULL, 
	joined_at FLOAT NOT NULL, 
	ready_at FLOAT, defaults JSON, failures INTEGER DEFAULT '0' NOT NULL, setbacks INTEGER DEFAULT '0' NOT NULL, paused BOOLEAN DEFAULT '0' NOT NULL, first_at FLOAT, protected_at FLOAT, stamp INTEGER DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (workload_id), 
	FOREIGN KEY(workload_id) REFERENCES "workloads" (id)
);
INSERT INTO "tickets" VALUES(1,353068750246604328,'{"gpu_mode": "whole", "gpu_count": 1}',1.80000071200199985507e+09,NULL,NULL,0,0,0,NULL,NULL,682911211365840706);
CREATE TABLE usage (
	day TEXT NOT NULL, 
	owner_id INTEGER NOT NULL, 
	groups JSON NOT NULL, 
	granted_s FLOAT NOT NULL, 
	used_s FLOAT NOT NULL, 
	unmeasured_s FLOAT NOT NULL, 
	PRIMARY KEY (day, owner_id, groups), 
	FOREIGN KEY(owner_id) REFERENCES owners (id)
);
INSERT INTO "usage" VALUES('2027-01-15',1,'[]',7.0,0.0,0.0);
CREATE TABLE "workloads" (
	id INTEGER NOT NULL, 
	owner_id INTEGER NOT NULL, 
	server TEXT, 
	options JSON, 
	reason TEXT, 
	waiting BOOLEAN NOT NULL, title TEXT, time_limit_s FLOAT, kind TEXT DEFAULT 'workspace' NOT NULL, remarks JSON, stamp INTEGER DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (owner_id, server), 
	FOREIGN KEY(owner_id) REFERENCES owners (id)
);
INSERT INTO "workloads" VALUES(353068750246604328,1,NULL,'{"gpu_mode": "whole", "gpu_count": 1}','{"code": "time_limit", "figures": {"limit_s": 600.0, "is_retried": true}}',0,NULL,600.0,'job',NULL,281320773682142765);
INSERT INTO "workloads" VALUES(1881995298791556509,1,NULL,'{"gpu_mode": "whole", "gpu_count": 1}',NULL,0,NULL,600.0,'job',NULL,178791583941164286);
INSERT INTO "workloads" VALUES(2717351929524152559,1,NULL,'{"gpu_mode": "whole", "gpu_count": 1}',NULL,0,NULL,600.0,'job',NULL,336287675285227410);
INSERT INTO "workloads" VALUES(3746627552133072026,1,NULL,'{"gpu_mode": "none"}',NULL,0,NULL,86400.0,'job',NULL,532746156483613285);
CREATE UNIQUE INDEX owners_by_account ON owners (account) WHERE deleted = 0;
CREATE UNIQUE INDEX owners_by_name ON owners (name) WHERE deleted = 0;
CREATE INDEX ix_ssh_logins_owner_id ON ssh_logins (owner_id);
CREATE INDEX runs_by_workload ON runs (workload_id);
CREATE UNIQUE INDEX one_live_run ON runs (workload_id) WHERE ended_at IS NULL;
CREATE INDEX grants_by_run ON grants (run_id);
CREATE UNIQUE INDEX one_live_grant ON grants (run_id) WHERE ended_at IS NULL;
CREATE INDEX events_by_workload ON events (workload_id);
CREATE INDEX new_events ON events (id) WHERE is_new = 1;
CREATE INDEX jobs_by_end ON jobs (task, ended_at);
CREATE INDEX jobs_by_number ON jobs (number, ended_at);
CREATE INDEX events_to_mail ON events (id) WHERE awaits_mail = 1;
COMMIT;
