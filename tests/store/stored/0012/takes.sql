BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0012');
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
INSERT INTO "events" VALUES(1,1800000000.0,1989950040829978193,NULL,'granted',NULL,'{"devices": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"], "vram_mb": 81920}',0,0);
INSERT INTO "events" VALUES(2,1800000000.0,1989950040829978193,NULL,'run_started',NULL,'{"from_queue": false}',0,0);
INSERT INTO "events" VALUES(3,1800000000.001,1989950040829978193,NULL,'release_ordered','{"code": "released", "figures": {"by": "admin", "by_owner": false}}','{}',0,0);
INSERT INTO "events" VALUES(4,1800000000.001,1989950040829978193,NULL,'grant_ended','{"code": "released", "figures": {"by": "admin", "by_owner": false}}','{"devices": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"]}',0,0);
INSERT INTO "events" VALUES(5,1800000000.001,1989950040829978193,NULL,'notice','{"code": "gpu_taken", "figures": {"why": {"code": "released", "figures": {"by": "admin", "by_owner": false}}, "ended": [{"code": "notebook", "figures": {"path": "a.ipynb"}}], "at": 1800000000.001}}','{}',1,0);
INSERT INTO "events" VALUES(6,1800000000.001,4220550704269868674,NULL,'run_started',NULL,'{"from_queue": false}',0,0);
INSERT INTO "events" VALUES(7,1.80000000000199985496e+09,4220550704269868674,NULL,'granted',NULL,'{"devices": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d", "GPU-e1dc992a-0bdb-5402-b820-b907c42d169b", "GPU-e83bfdef-5c0b-529b-81fa-11517ee62f8f"], "vram_mb": 245760}',0,0);
INSERT INTO "events" VALUES(8,1.80000000000199985496e+09,2342053710474945414,NULL,'run_started',NULL,'{"from_queue": false}',0,0);
INSERT INTO "events" VALUES(9,1.80000000000299978254e+09,2342053710474945414,NULL,'queued',NULL,'{}',0,0);
INSERT INTO "events" VALUES(10,1.80000000000299978254e+09,4220550704269868674,NULL,'release_ordered','{"code": "gpu_lease", "figures": {"lease_s": 7200}}','{}',0,0);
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
INSERT INTO "grants" VALUES(1,'662a8a8298a144f4833a67a28deae7e1','{"mode": "whole", "devices": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"], "cards": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d"], "model": "NVIDIA A100-SXM4-80GB", "mig_profile": null, "vram_limit_mb": 81920, "compute_percent": null, "machine_part": 0.25, "seat": null}','removing',1800000000.0,1800000000.0,1800000000.0,NULL,1800000000.001,NULL,'{"code": "released", "figures": {"by": "admin", "by_owner": false}}');
INSERT INTO "grants" VALUES(2,'62123c2797314812bef8e1a6a0d1d790','{"mode": "whole", "devices": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d", "GPU-e1dc992a-0bdb-5402-b820-b907c42d169b", "GPU-e83bfdef-5c0b-529b-81fa-11517ee62f8f"], "cards": ["GPU-f8ab4c8b-9642-5ee8-a510-3066a119d93d", "GPU-e1dc992a-0bdb-5402-b820-b907c42d169b", "GPU-e83bfdef-5c0b-529b-81fa-11517ee62f8f"], "model": "NVIDIA A100-SXM4-80GB", "mig_profile": null, "vram_limit_mb": 245760, "compute_percent": null, "machine_part": 0.75, "seat": null}','held',1.80000000000199985496e+09,1.80000000000199985496e+09,1.80000000000199985496e+09,NULL,NULL,'{"time_limit_s": 7200.0, "by_program": false, "has_waited": false}','{"code": "gpu_lease", "figures": {"lease_s": 7200}}');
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
	deleted BOOLEAN NOT NULL, groups JSON, served_at FLOAT, host_key TEXT, volume TEXT, waits_for_home TEXT, is_leaving BOOLEAN DEFAULT '0' NOT NULL, stamp INTEGER DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (home)
);
INSERT INTO "owners" VALUES(1,'key-0','cy','cy',0,'[]',1800000000.0,NULL,NULL,NULL,0,142969588372925225);
INSERT INTO "owners" VALUES(2,'key-1','ann','ann',0,'[]',1.80000000000199985496e+09,NULL,NULL,NULL,0,971245278785706951);
INSERT INTO "owners" VALUES(3,'key-2','bob','bob',0,'[]',NULL,NULL,NULL,NULL,0,347547948363293070);
CREATE TABLE position (
	history INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	checkpointed INTEGER NOT NULL, 
	file_changed_ns INTEGER NOT NULL, 
	job_ids_after INTEGER NOT NULL
);
INSERT INTO "position" VALUES(4034757503602982529,21,1,1798907819445720798,0);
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
INSERT INTO "runs" VALUES('662a8a8298a144f4833a67a28deae7e1',1989950040829978193,'running','{"memory_mb": 1024, "cpus": null, "image": "image", "kept_shm_mb": null, "wanted_memory_mb": null}','{"container_id": "662a8a8298a144f4833a67a28deae7e1", "pid": 1, "port": 1, "unapplied_limits": [], "ready_uptime_s": null, "takes_gpus": true}',0,0,NULL,NULL,1800000000.0,NULL,1800000000.0,NULL,NULL,NULL,NULL,NULL,NULL,'[{"code": "gpu_taken", "figures": {"why": {"code": "released", "figures": {"by": "admin", "by_owner": false}}, "ended": [{"code": "notebook", "figures": {"path": "a.ipynb"}}], "at": 1800000000.001}}]');
INSERT INTO "runs" VALUES('62123c2797314812bef8e1a6a0d1d790',4220550704269868674,'running','{"memory_mb": 1024, "cpus": null, "image": "image", "kept_shm_mb": null, "wanted_memory_mb": null}','{"container_id": "62123c2797314812bef8e1a6a0d1d790", "pid": 1, "port": 1, "unapplied_limits": [], "ready_uptime_s": null, "takes_gpus": true}',0,0,NULL,NULL,1800000000.001,NULL,1800000000.001,NULL,NULL,NULL,NULL,NULL,'{"gpu_count": 3, "gpu_mode": "whole"}','[]');
INSERT INTO "runs" VALUES('ab2e7a9896ac4dd89bde8b7ae24a5b62',2342053710474945414,'running','{"memory_mb": 1024, "cpus": null, "image": "image", "kept_shm_mb": null, "wanted_memory_mb": null}','{"container_id": "ab2e7a9896ac4dd89bde8b7ae24a5b62", "pid": 1, "port": 1, "unapplied_limits": [], "ready_uptime_s": null, "takes_gpus": true}',0,0,NULL,NULL,1.80000000000199985496e+09,NULL,1.80000000000199985496e+09,NULL,NULL,NULL,NULL,NULL,NULL,'[]');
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
INSERT INTO "tickets" VALUES(1,2342053710474945414,'{"gpu_mode": "whole", "gpu_count": 1}',1.80000000000299978254e+09,NULL,'{"image": "image", "host_memory_mb": 65536, "memory_mb": 1024, "cpus": null}',0,0,0,NULL,NULL,497495473471445087,'{"time_limit_s": null, "by_program": true, "has_waited": false}');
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
	waiting BOOLEAN NOT NULL, title TEXT, time_limit_s FLOAT, kind TEXT DEFAULT 'workspace' NOT NULL, remarks JSON, stamp INTEGER DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (owner_id, server), 
	FOREIGN KEY(owner_id) REFERENCES owners (id)
);
INSERT INTO "workloads" VALUES(1989950040829978193,1,'','{"gpu_mode": "whole", "gpu_count": 1}',NULL,0,NULL,NULL,'workspace',NULL,1107332044528904197);
INSERT INTO "workloads" VALUES(2342053710474945414,3,'','{"gpu_mode": "whole", "gpu_count": 1, "on_demand": true}',NULL,0,NULL,NULL,'workspace',NULL,896811435593544336);
INSERT INTO "workloads" VALUES(4220550704269868674,2,'','{"gpu_mode": "none"}',NULL,0,NULL,NULL,'workspace',NULL,1101454397763508553);
CREATE UNIQUE INDEX owners_by_account ON owners (account) WHERE deleted = 0;
CREATE UNIQUE INDEX owners_by_name ON owners (name) WHERE deleted = 0;
CREATE INDEX ix_ssh_logins_owner_id ON ssh_logins (owner_id);
CREATE UNIQUE INDEX one_live_run ON runs (workload_id) WHERE ended_at IS NULL;
CREATE INDEX runs_by_workload ON runs (workload_id);
CREATE INDEX grants_by_run ON grants (run_id);
CREATE UNIQUE INDEX one_live_grant ON grants (run_id) WHERE ended_at IS NULL;
CREATE INDEX events_by_workload ON events (workload_id);
CREATE INDEX new_events ON events (id) WHERE is_new = 1;
CREATE INDEX jobs_by_end ON jobs (task, ended_at);
CREATE INDEX jobs_by_number ON jobs (number, ended_at);
CREATE INDEX events_to_mail ON events (id) WHERE awaits_mail = 1;
COMMIT;
