BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0013');
CREATE TABLE conditions (
	job_id TEXT NOT NULL, 
	on_id TEXT NOT NULL, 
	on_number INTEGER NOT NULL, 
	needs_success BOOLEAN NOT NULL, 
	PRIMARY KEY (job_id, on_id)
);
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
INSERT INTO "events" VALUES(1,1800000000.0,1245605665012283319,NULL,'granted',NULL,'{"devices": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"], "vram_mb": 20288}',0,0);
INSERT INTO "events" VALUES(2,1800000000.0,1245605665012283319,NULL,'run_started',NULL,'{"from_queue": false}',0,0);
INSERT INTO "events" VALUES(3,1800014400.0,1245605665012283319,NULL,'grant_ended',NULL,'{"devices": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"]}',0,0);
INSERT INTO "events" VALUES(4,1800014400.0,1245605665012283319,NULL,'run_ended',NULL,'{"exit_code": null}',0,0);
INSERT INTO "events" VALUES(5,1800014400.001,956720739031269759,NULL,'queued',NULL,'{}',0,0);
INSERT INTO "events" VALUES(6,1800014405.001,956720739031269759,NULL,'granted',NULL,'{"devices": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"], "vram_mb": 81920}',0,0);
INSERT INTO "events" VALUES(7,1800014405.001,1765911725522012891,NULL,'queued',NULL,'{}',0,0);
INSERT INTO "events" VALUES(8,1800014405.001,956720739031269759,NULL,'served',NULL,'{"waited_s": 5.0}',0,0);
INSERT INTO "events" VALUES(9,1800014405.001,956720739031269759,NULL,'run_started',NULL,'{"from_queue": true}',0,0);
INSERT INTO "events" VALUES(10,1800014410.001,1765911725522012891,NULL,'granted',NULL,'{"devices": ["GPU-e1dc992a-0bdb-5402-b820-b907c42d169b"], "vram_mb": 81920}',0,0);
INSERT INTO "events" VALUES(11,1800014410.001,3015188432786808022,NULL,'queued',NULL,'{}',0,0);
INSERT INTO "events" VALUES(12,1800014410.001,1765911725522012891,NULL,'served',NULL,'{"waited_s": 5.0}',0,0);
INSERT INTO "events" VALUES(13,1800014410.001,1765911725522012891,NULL,'run_started',NULL,'{"from_queue": true}',0,0);
INSERT INTO "events" VALUES(14,1800014415.001,3015188432786808022,NULL,'granted',NULL,'{"devices": ["GPU-e83bfdef-5c0b-529b-81fa-11517ee62f8f"], "vram_mb": 81920}',0,0);
INSERT INTO "events" VALUES(15,1800014415.001,3015188432786808022,NULL,'served',NULL,'{"waited_s": 5.0}',0,0);
INSERT INTO "events" VALUES(16,1800014415.001,3015188432786808022,NULL,'run_started',NULL,'{"from_queue": true}',0,0);
INSERT INTO "events" VALUES(17,1800016215.001,3057059994599112576,NULL,'queued',NULL,'{}',0,0);
INSERT INTO "events" VALUES(18,1800016220.001,3015188432786808022,NULL,'stop_ordered','{"code": "gave_way", "figures": {}}','{}',1,0);
INSERT INTO "events" VALUES(19,1800016220.001,3015188432786808022,NULL,'queued',NULL,'{}',0,0);
INSERT INTO "events" VALUES(20,1800016220.001,3015188432786808022,NULL,'grant_ended',NULL,'{"devices": ["GPU-e83bfdef-5c0b-529b-81fa-11517ee62f8f"]}',0,0);
INSERT INTO "events" VALUES(21,1800016220.001,3015188432786808022,NULL,'run_ended','{"code": "gave_way", "figures": {"is_retried": true}}','{"exit_code": 143}',0,0);
INSERT INTO "events" VALUES(22,1800016220.001,3057059994599112576,NULL,'served',NULL,'{"waited_s": 5.0}',0,0);
INSERT INTO "events" VALUES(23,1800016220.001,3057059994599112576,NULL,'granted',NULL,'{"devices": ["GPU-e83bfdef-5c0b-529b-81fa-11517ee62f8f"], "vram_mb": 81920}',0,0);
INSERT INTO "events" VALUES(24,1800016220.001,3057059994599112576,NULL,'run_started',NULL,'{"from_queue": false}',0,0);
CREATE TABLE grants (
	id INTEGER NOT NULL, 
	run_id TEXT NOT NULL, 
	granted JSON NOT NULL, 
	state TEXT NOT NULL, 
	began_at FLOAT NOT NULL, 
	since FLOAT NOT NULL, 
	leased_at FLOAT NOT NULL, 
	lease_stops_at FLOAT, 
	ended_at FLOAT, terms JSON, reason JSON, 
	PRIMARY KEY (id), 
	FOREIGN KEY(run_id) REFERENCES runs (id)
);
INSERT INTO "grants" VALUES(1,'3fce246a21424666b24e59aa8656930b','{"mode": "shared", "devices": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"], "cards": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"], "model": "NVIDIA A100-SXM4-80GB", "mig_profile": null, "vram_limit_mb": 20288, "compute_percent": 25, "machine_part": 0.0625, "seat": null, "borrowed": false, "card_part": 0.25}','held',1800000000.0,1800000000.0,1800000000.0,NULL,1800014400.0,NULL,NULL);
INSERT INTO "grants" VALUES(2,'466d187d5c70434f916ce9a40dcbe665','{"mode": "whole", "devices": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"], "cards": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"], "model": "NVIDIA A100-SXM4-80GB", "mig_profile": null, "vram_limit_mb": 81920, "compute_percent": null, "machine_part": 0.25, "seat": null, "borrowed": false, "card_part": 0.0}','held',1800014405.001,1800014405.001,1800014405.001,NULL,NULL,NULL,NULL);
INSERT INTO "grants" VALUES(3,'cee61656c0c54d26acd0127fcccc8f58','{"mode": "whole", "devices": ["GPU-e1dc992a-0bdb-5402-b820-b907c42d169b"], "cards": ["GPU-e1dc992a-0bdb-5402-b820-b907c42d169b"], "model": "NVIDIA A100-SXM4-80GB", "mig_profile": null, "vram_limit_mb": 81920, "compute_percent": null, "machine_part": 0.25, "seat": null, "borrowed": true, "card_part": 0.0}','held',1800014410.001,1800014410.001,1800014410.001,NULL,NULL,NULL,NULL);
INSERT INTO "grants" VALUES(4,'235aafc1e679483fb70d14d773391e2c','{"mode": "whole", "devices": ["GPU-e83bfdef-5c0b-529b-81fa-11517ee62f8f"], "cards": ["GPU-e83bfdef-5c0b-529b-81fa-11517ee62f8f"], "model": "NVIDIA A100-SXM4-80GB", "mig_profile": null, "vram_limit_mb": 81920, "compute_percent": null, "machine_part": 0.25, "seat": null, "borrowed": true, "card_part": 0.0}','held',1800014415.001,1800014415.001,1800014415.001,NULL,1800016220.001,NULL,NULL);
INSERT INTO "grants" VALUES(5,'3d3dd9275b8b46b9961a891634b35661','{"mode": "whole", "devices": ["GPU-e83bfdef-5c0b-529b-81fa-11517ee62f8f"], "cards": ["GPU-e83bfdef-5c0b-529b-81fa-11517ee62f8f"], "model": "NVIDIA A100-SXM4-80GB", "mig_profile": null, "vram_limit_mb": 81920, "compute_percent": null, "machine_part": 0.25, "seat": null, "borrowed": false, "card_part": 0.0}','held',1800016220.001,1800016220.001,1800016220.001,NULL,NULL,NULL,NULL);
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
INSERT INTO "jobs" VALUES('1',1,NULL,3563169318279766701,'{"command": ["works"], "options": {"gpu_mode": "whole", "gpu_count": 1}, "time_limit_s": 86400.0, "name": "works", "cwd": null, "server": "", "private": null, "after": [], "after_any": [], "array": "0-2", "requeue": 0, "snapshot": null, "preemptible": true}',98,1800014400.001,'running',NULL,NULL,NULL,'{"made": 3, "succeeded": 0, "failed": 0, "cancelled": 0, "started_at": 1800014405.001}','{"peak_vram_mb": null, "peak_memory_mb": null, "busy_s": 0.0, "measured_s": 0.0, "vram_limit_mb": 81920, "memory_limit_mb": 1024, "enough_mb": null, "enough_size": null, "lacked": null, "larger": null}',NULL);
INSERT INTO "jobs" VALUES('1_0',1,0,956720739031269759,NULL,0,1800014400.001,'running',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES('1_1',1,1,1765911725522012891,NULL,0,1800014400.001,'running',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES('1_2',1,2,3015188432786808022,NULL,0,1800014400.001,'queued',NULL,NULL,NULL,NULL,'{"peak_vram_mb": null, "peak_memory_mb": null, "busy_s": 0.0, "measured_s": 0.0, "vram_limit_mb": 81920, "memory_limit_mb": 1024, "enough_mb": null, "enough_size": null, "lacked": null, "larger": null}',NULL);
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
CREATE TABLE owners (
	id INTEGER NOT NULL, 
	account TEXT NOT NULL, 
	name TEXT NOT NULL, 
	home TEXT NOT NULL, 
	deleted BOOLEAN NOT NULL, groups JSON, served_at FLOAT, host_key TEXT, volume TEXT, waits_for_home TEXT, is_leaving BOOLEAN DEFAULT '0' NOT NULL, stamp INTEGER DEFAULT '0' NOT NULL, exceptions JSON, 
	PRIMARY KEY (id), 
	UNIQUE (home)
);
INSERT INTO "owners" VALUES(1,'key-0','ann','ann',0,'[]',1800014405.001,NULL,NULL,NULL,0,802572064359774786,NULL);
INSERT INTO "owners" VALUES(2,'key-1','bob','bob',0,'[]',1800016220.001,NULL,NULL,NULL,0,274583528360658511,'[{"id": "cb29343b", "limits": {"max_gpu_count": null, "max_job_time": 172800}, "until": 1800102620.0, "reason": "A deadline", "by": "admin", "given_at": 1800016220.001}]');
CREATE TABLE past_use (
	owner_id INTEGER NOT NULL, 
	use JSON NOT NULL, 
	stamp INTEGER DEFAULT '0' NOT NULL, 
	PRIMARY KEY (owner_id), 
	FOREIGN KEY(owner_id) REFERENCES owners (id)
);
INSERT INTO "past_use" VALUES(1,'{"own": {"times": [1800000000.0, 1800014400.0], "totals": [0.0, 3600.0]}, "borrowed": {"times": [1800014415.001, 1800016220.001], "totals": [0.0, 1805.0]}}',484495438935284884);
CREATE TABLE position (
	history INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	checkpointed INTEGER NOT NULL, 
	file_changed_ns INTEGER NOT NULL, 
	job_ids_after INTEGER NOT NULL
);
INSERT INTO "position" VALUES(1637771549936960532,29,1,1799071700631774560,0);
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
	ended_at FLOAT, needs JSON, last_take JSON, gpu_notices JSON, 
	PRIMARY KEY (id), 
	FOREIGN KEY(workload_id) REFERENCES workloads (id)
);
INSERT INTO "runs" VALUES('3fce246a21424666b24e59aa8656930b',1245605665012283319,'ended','{"memory_mb": 1024, "cpus": null, "image": "image", "kept_shm_mb": null, "wanted_memory_mb": null}','{"container_id": "3fce246a21424666b24e59aa8656930b", "pid": 1, "port": 1, "unapplied_limits": [], "ready_uptime_s": null, "takes_gpus": false}',0,0,NULL,NULL,1800000000.0,NULL,1800000000.0,NULL,NULL,1800014400.0,1800014400.0,NULL,NULL,'[]');
INSERT INTO "runs" VALUES('466d187d5c70434f916ce9a40dcbe665',956720739031269759,'running','{"memory_mb": 1024, "cpus": null, "image": "image", "kept_shm_mb": null, "wanted_memory_mb": null}','{"container_id": "466d187d5c70434f916ce9a40dcbe665", "pid": 1, "port": 1, "unapplied_limits": [], "ready_uptime_s": null, "takes_gpus": false}',1,10,NULL,NULL,1800014405.001,1800014405.001,1800014405.001,NULL,NULL,NULL,NULL,NULL,NULL,'[]');
INSERT INTO "runs" VALUES('cee61656c0c54d26acd0127fcccc8f58',1765911725522012891,'running','{"memory_mb": 1024, "cpus": null, "image": "image", "kept_shm_mb": null, "wanted_memory_mb": null}','{"container_id": "cee61656c0c54d26acd0127fcccc8f58", "pid": 1, "port": 1, "unapplied_limits": [], "ready_uptime_s": null, "takes_gpus": false}',1,10,NULL,NULL,1800014410.001,1800014410.001,1800014410.001,NULL,NULL,NULL,NULL,NULL,NULL,'[]');
INSERT INTO "runs" VALUES('235aafc1e679483fb70d14d773391e2c',3015188432786808022,'ended','{"memory_mb": 1024, "cpus": null, "image": "image", "kept_shm_mb": null, "wanted_memory_mb": null}','{"container_id": "235aafc1e679483fb70d14d773391e2c", "pid": 1, "port": 1, "unapplied_limits": [], "ready_uptime_s": null, "takes_gpus": false}',1,10,'{"code": "gave_way", "figures": {"is_retried": true}}',143,1800014415.001,1800014415.001,1800014415.001,NULL,NULL,1800016220.001,1800016220.001,'{"peak_vram_mb": null, "peak_memory_mb": null, "busy_s": 0.0, "measured_s": 0.0, "vram_limit_mb": 81920, "memory_limit_mb": 1024, "enough_mb": null, "enough_size": null, "lacked": null, "larger": null}',NULL,'[]');
INSERT INTO "runs" VALUES('3d3dd9275b8b46b9961a891634b35661',3057059994599112576,'running','{"memory_mb": 1024, "cpus": null, "image": "image", "kept_shm_mb": null, "wanted_memory_mb": null}','{"container_id": "3d3dd9275b8b46b9961a891634b35661", "pid": 1, "port": 1, "unapplied_limits": [], "ready_uptime_s": null, "takes_gpus": false}',0,0,NULL,NULL,1800016220.001,NULL,1800016220.001,NULL,NULL,NULL,NULL,NULL,NULL,'[]');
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
	ready_at FLOAT, defaults JSON, failures INTEGER DEFAULT '0' NOT NULL, setbacks INTEGER DEFAULT '0' NOT NULL, paused BOOLEAN DEFAULT '0' NOT NULL, first_at FLOAT, protected_at FLOAT, stamp INTEGER DEFAULT '0' NOT NULL, terms JSON, 
	PRIMARY KEY (id), 
	UNIQUE (workload_id), 
	FOREIGN KEY(workload_id) REFERENCES "workloads" (id)
);
INSERT INTO "tickets" VALUES(2,3015188432786808022,'{"gpu_mode": "whole", "gpu_count": 1}',1800014400.001,NULL,NULL,0,0,0,NULL,NULL,515875339561963779,NULL);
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
CREATE TABLE "workloads" (
	id INTEGER NOT NULL, 
	owner_id INTEGER NOT NULL, 
	server TEXT, 
	options JSON, 
	reason TEXT, 
	waiting BOOLEAN NOT NULL, title TEXT, time_limit_s FLOAT, kind TEXT DEFAULT 'workspace' NOT NULL, remarks JSON, stamp INTEGER DEFAULT '0' NOT NULL, preemptible BOOLEAN DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (owner_id, server), 
	FOREIGN KEY(owner_id) REFERENCES owners (id)
);
INSERT INTO "workloads" VALUES(956720739031269759,1,NULL,'{"gpu_mode": "whole", "gpu_count": 1}',NULL,0,NULL,86400.0,'job',NULL,332379528832108592,1);
INSERT INTO "workloads" VALUES(1245605665012283319,1,'','{"gpu_mode": "shared"}',NULL,0,NULL,NULL,'workspace',NULL,988213425675670741,0);
INSERT INTO "workloads" VALUES(1765911725522012891,1,NULL,'{"gpu_mode": "whole", "gpu_count": 1}',NULL,0,NULL,86400.0,'job',NULL,433346145574992121,1);
INSERT INTO "workloads" VALUES(3015188432786808022,1,NULL,'{"gpu_mode": "whole", "gpu_count": 1}','{"code": "gave_way", "figures": {"is_retried": true}}',0,NULL,86400.0,'job',NULL,313294753423704804,1);
INSERT INTO "workloads" VALUES(3057059994599112576,2,'','{"gpu_mode": "whole", "gpu_count": 1}',NULL,0,NULL,NULL,'workspace',NULL,907406195136405532,0);
INSERT INTO "workloads" VALUES(3563169318279766701,1,NULL,'{"gpu_mode": "whole", "gpu_count": 1}',NULL,0,NULL,86400.0,'job',NULL,546721290504890592,1);
CREATE UNIQUE INDEX owners_by_account ON owners (account) WHERE deleted = 0;
CREATE UNIQUE INDEX owners_by_name ON owners (name) WHERE deleted = 0;
CREATE INDEX ix_ssh_logins_owner_id ON ssh_logins (owner_id);
CREATE UNIQUE INDEX one_live_run ON runs (workload_id) WHERE ended_at IS NULL;
CREATE INDEX runs_by_workload ON runs (workload_id);
CREATE UNIQUE INDEX one_live_grant ON grants (run_id) WHERE ended_at IS NULL;
CREATE INDEX grants_by_run ON grants (run_id);
CREATE INDEX events_by_workload ON events (workload_id);
CREATE INDEX new_events ON events (id) WHERE is_new = 1;
CREATE INDEX jobs_by_end ON jobs (task, ended_at);
CREATE INDEX jobs_by_number ON jobs (number, ended_at);
CREATE INDEX events_to_mail ON events (id) WHERE awaits_mail = 1;
COMMIT;
