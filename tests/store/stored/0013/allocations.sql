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
INSERT INTO "events" VALUES(1,1.7988764003256077766e+09,3419960384846596738,NULL,'remark','{"code": "told", "figures": {"text": "Its card was warm."}}','{}',0,0);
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
INSERT INTO "grants" VALUES(1,'16f9363b4a884dad80a095fec947513d','{"mode": "shared", "devices": ["GPU-1"], "cards": ["GPU-1"], "model": "NVIDIA A100", "mig_profile": null, "vram_limit_mb": 8192, "compute_percent": 25, "machine_part": 0.025}','held',1.79819453624771904941e+09,1.79819453624771904941e+09,1.79819453624771904941e+09,NULL,1.79819453625049877161e+09,NULL,NULL);
INSERT INTO "grants" VALUES(2,'41c6546e8235402a8c06e130f2720b25','{"mode": "shared", "devices": ["GPU-1"], "cards": ["GPU-1"], "model": "NVIDIA A100", "mig_profile": null, "vram_limit_mb": 8192, "compute_percent": 25, "machine_part": 0.025}','held',1.79819453625340604785e+09,1.79819453625340604785e+09,1.79819532246696186066e+09,NULL,NULL,NULL,NULL);
INSERT INTO "grants" VALUES(3,'dddddddddddddddddddddddddddddddd','{"mode":"shared","devices":["GPU-1"],"cards":["GPU-1"],"model":"NVIDIA A100","mig_profile":null,"vram_limit_mb":8192,"compute_percent":25,"machine_part":0.025,"seat":null}','held',1.79860692660919094078e+09,1.79860692660919094078e+09,1.79860692660919094078e+09,NULL,1.79860692662453222276e+09,NULL,NULL);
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
INSERT INTO "jobs" VALUES('1',1,NULL,4265233724808175695,'{"command":["python","a.py"],"options":{"size":"light"},"time_limit_s":3600.0,"name":"python a.py","cwd":"/home/jovyan","environment":{},"server":"thesis"}',108,1.79860692660919094078e+09,'failed',1.79860692662453222276e+09,NULL,NULL,NULL,NULL,NULL);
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
INSERT INTO "owners" VALUES(1,'1:2026-01-05T09:00:00','ann','ann',1,NULL,NULL,NULL,NULL,NULL,0,117288799938597195,NULL);
INSERT INTO "owners" VALUES(2,'2:2026-02-01T09:00:00','ann','ann--2',0,'["vision"]',NULL,'the host''s key, as text','ann',NULL,0,181873178808136994,NULL);
INSERT INTO "owners" VALUES(3,'3:2026-02-02T09:00:00','zoë','zoe--x2752b8868684',0,NULL,NULL,NULL,'zoë',NULL,0,-330319142285958066,NULL);
CREATE TABLE past_use (
	owner_id INTEGER NOT NULL, 
	use JSON NOT NULL, 
	stamp INTEGER DEFAULT '0' NOT NULL, 
	PRIMARY KEY (owner_id), 
	FOREIGN KEY(owner_id) REFERENCES owners (id)
);
INSERT INTO "past_use" VALUES(2,'{"own": {"times": [1798156800.0, 1798194536.253406], "totals": [0.0, 393.0859729796648]}}',698799742202550642);
CREATE TABLE position (
	history INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	checkpointed INTEGER NOT NULL, 
	file_changed_ns INTEGER NOT NULL, 
	job_ids_after INTEGER NOT NULL
);
INSERT INTO "position" VALUES(1788455657141234230,6,5,1799071700420147419,0);
CREATE TABLE reservations (
	id TEXT NOT NULL, 
	reservation JSON NOT NULL, stamp INTEGER DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "reservations" VALUES('0a1b2c3d','{"id": "0a1b2c3d", "name": "ML 101", "group": "vision", "options": {"size": "light"}, "count": 1, "start": 1800000000.0, "end": 1800007200.0, "weekly_until": 1801296000.0, "timezone": "Europe/Berlin", "cards": [], "seats": [{"mode": "shared", "devices": ["GPU-1"], "cards": ["GPU-1"], "model": "NVIDIA A100", "mig_profile": null, "vram_limit_mb": 8192, "compute_percent": 25, "machine_part": 0.025, "seat": null}], "settled_for": null, "leaving": []}',-212581570690423177);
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
INSERT INTO "runs" VALUES('16f9363b4a884dad80a095fec947513d',3419960384846596738,'ended','{"memory_mb": 8192, "cpus": 2, "image": "localhost/lab"}',NULL,0,NULL,NULL,NULL,1.79819453624771904941e+09,NULL,NULL,NULL,NULL,NULL,1.79819453625049877161e+09,NULL,NULL,NULL);
INSERT INTO "runs" VALUES('41c6546e8235402a8c06e130f2720b25',3419960384846596738,'running','{"memory_mb": 8192, "cpus": 2, "image": "localhost/lab"}','{"container_id": "cccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccc", "pid": 4321, "port": 40001, "unapplied_limits": ["cpu"], "ready_uptime_s": 12.5}',0,NULL,NULL,NULL,1.79819453625340604785e+09,NULL,1.79819453625340604785e+09,1.79819453625340604785e+09,1800003600.5,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "runs" VALUES('dddddddddddddddddddddddddddddddd',4265233724808175695,'ended','{"memory_mb":0,"cpus":null,"image":""}',NULL,0,10,'{"code":"told","figures":{"text":"It ended with exit code 3."}}',3,1.79860692660919094078e+09,1.79860692660919094078e+09,NULL,NULL,NULL,1.79860692662453222276e+09,1.79860692662453222276e+09,NULL,NULL,NULL);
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
INSERT INTO "ssh_logins" VALUES('00112233aabbccdd',2,'thesis','abababababababababababababababababababababababababababababababab','ssh-ed25519 AAAA','zoë@laptop','SHA256:abc',1800000000.5);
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
INSERT INTO "tickets" VALUES(1,4012612347270869073,'{"gpu_mode": "whole", "gpu_count": 3}',1.79819532246540117262e+09,NULL,'{"image": "lab", "host_memory_mb": 65536, "memory_mb": 4096, "cpus": 2.0}',1,2,1,1798195400.0,NULL,-550995127456027089,NULL);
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
INSERT INTO "usage" VALUES('2026-12-25',2,'["vision"]',900.0,450.0,0.0);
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
INSERT INTO "workloads" VALUES(2140841201244133312,1,NULL,'{"size": "light"}',NULL,0,NULL,NULL,'workspace',NULL,136389600761621329,0);
INSERT INTO "workloads" VALUES(3419960384846596738,2,'thesis','{"gpu_mode": "shared", "gpu_memory_mb": 8192}',NULL,0,'My Thesis',NULL,'workspace','[{"code": "told", "figures": {"text": "Its card was warm."}}]',200726739416802478,0);
INSERT INTO "workloads" VALUES(4012612347270869073,3,'','{"gpu_mode": "whole", "gpu_count": 3}','{"code":"told","figures":{"text":"Saved."}}',1,NULL,NULL,'workspace',NULL,300590650593889953,0);
INSERT INTO "workloads" VALUES(4265233724808175695,2,NULL,'{"size": "light"}','{"code":"told","figures":{"text":"It ended with exit code 3."}}',0,NULL,3600.0,'job',NULL,-297966460529988346,0);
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
