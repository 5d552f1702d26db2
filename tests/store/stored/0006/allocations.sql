BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0006');
CREATE TABLE grants (
	id TEXT NOT NULL, 
	workspace_id INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	granted JSON NOT NULL, 
	limits JSON NOT NULL, 
	placed JSON, 
	reserved_at FLOAT NOT NULL, 
	released_at FLOAT, from_queue BOOLEAN, renewed_at FLOAT, active_at FLOAT, lease_stops_at FLOAT, 
	PRIMARY KEY (id), 
	FOREIGN KEY(workspace_id) REFERENCES workspaces (id)
);
INSERT INTO "grants" VALUES('16f9363b4a884dad80a095fec947513d',3419960384846596738,'released','{"mode": "shared", "devices": ["GPU-1"], "cards": ["GPU-1"], "model": "NVIDIA A100", "mig_profile": null, "vram_limit_mb": 8192, "compute_percent": 25, "machine_part": 0.025}','{"memory_mb": 8192, "cpus": 2, "image": "localhost/lab"}',NULL,1.79819453624771904941e+09,1.79819453625049877161e+09,NULL,NULL,NULL,NULL);
INSERT INTO "grants" VALUES('41c6546e8235402a8c06e130f2720b25',3419960384846596738,'running','{"mode": "shared", "devices": ["GPU-1"], "cards": ["GPU-1"], "model": "NVIDIA A100", "mig_profile": null, "vram_limit_mb": 8192, "compute_percent": 25, "machine_part": 0.025}','{"memory_mb": 8192, "cpus": 2, "image": "localhost/lab"}','{"container_id": "cccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccc", "pid": 4321, "port": 40001, "unapplied_limits": ["cpu"], "ready_uptime_s": 12.5}',1.79819453625340604785e+09,NULL,NULL,1.79819532246696186066e+09,1.79819453625340604785e+09,NULL);
CREATE TABLE jobs (
	id INTEGER NOT NULL, 
	workspace_id INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	ended_at FLOAT, 
	needs_watching BOOLEAN NOT NULL, 
	job TEXT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (workspace_id), 
	FOREIGN KEY(workspace_id) REFERENCES workspaces (id)
);
INSERT INTO "jobs" VALUES(1,4265233724808175695,'failed',1.79860692662453222276e+09,1,'{"format":1,"id":1,"workspace_id":4265233724808175695,"home":"ann--2","request":{"command":["python","a.py"],"options":{"size":"light"},"time_limit_s":3600.0,"name":"python a.py","cwd":"/home/jovyan","environment":{"PATH":"/bin"},"server":"thesis"},"submitted_at":1798606926.609191,"state":"failed","grant_id":"dddddddddddddddddddddddddddddddd","grant":{"mode":"shared","devices":["GPU-1"],"cards":["GPU-1"],"model":"NVIDIA A100","mig_profile":null,"vram_limit_mb":8192,"compute_percent":25,"machine_part":0.025,"seat":null},"owners_grace_s":10,"started_at":null,"stop_as":null,"stopped_by_owner":false,"ended_at":1798606926.6245322,"exit_code":3,"message":"It ended with exit code 3.","remark":null,"is_told":false}');
CREATE TABLE owners (
	id INTEGER NOT NULL, 
	account TEXT NOT NULL, 
	name TEXT NOT NULL, 
	home TEXT NOT NULL, 
	deleted BOOLEAN NOT NULL, groups JSON, served_at FLOAT, 
	PRIMARY KEY (id), 
	UNIQUE (home)
);
INSERT INTO "owners" VALUES(1,'1:2026-01-05T09:00:00','ann','ann',1,NULL,NULL);
INSERT INTO "owners" VALUES(2,'2:2026-02-01T09:00:00','ann','ann--2',0,'["vision"]',NULL);
INSERT INTO "owners" VALUES(3,'3:2026-02-02T09:00:00','zoë','zoe--x2752b8868684',0,NULL,NULL);
CREATE TABLE reservations (
	id TEXT NOT NULL, 
	reservation JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "reservations" VALUES('0a1b2c3d','{"id": "0a1b2c3d", "name": "ML 101", "group": "vision", "options": {"size": "light"}, "count": 1, "start": 1800000000.0, "end": 1800007200.0, "weekly_until": 1801296000.0, "timezone": "Europe/Berlin", "cards": [], "seats": [{"mode": "shared", "devices": ["GPU-1"], "cards": ["GPU-1"], "model": "NVIDIA A100", "mig_profile": null, "vram_limit_mb": 8192, "compute_percent": 25, "machine_part": 0.025, "seat": null}], "settled_for": null, "leaving": []}');
CREATE TABLE tickets (
	id INTEGER NOT NULL, 
	workspace_id INTEGER NOT NULL, 
	options JSON NOT NULL, 
	joined_at FLOAT NOT NULL, 
	ready_at FLOAT, defaults JSON, failures INTEGER DEFAULT '0' NOT NULL, setbacks INTEGER DEFAULT '0' NOT NULL, paused BOOLEAN DEFAULT '0' NOT NULL, first_at FLOAT, 
	PRIMARY KEY (id), 
	UNIQUE (workspace_id), 
	FOREIGN KEY(workspace_id) REFERENCES workspaces (id)
);
INSERT INTO "tickets" VALUES(1,4012612347270869073,'{"gpu_mode": "whole", "gpu_count": 3}',1.79819532246540117262e+09,NULL,'{"image": "lab", "host_memory_mb": 65536, "memory_mb": 4096, "cpus": 2.0}',1,2,1,1798195400.0);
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
CREATE TABLE workspaces (
	id INTEGER NOT NULL, 
	owner_id INTEGER NOT NULL, 
	server TEXT, 
	options JSON, 
	message TEXT, 
	waiting BOOLEAN NOT NULL, title TEXT, time_limit_s FLOAT, 
	PRIMARY KEY (id), 
	UNIQUE (owner_id, server), 
	FOREIGN KEY(owner_id) REFERENCES owners (id)
);
INSERT INTO "workspaces" VALUES(2140841201244133312,1,NULL,'{"size": "light"}',NULL,0,NULL,NULL);
INSERT INTO "workspaces" VALUES(3419960384846596738,2,'thesis','{"gpu_mode": "shared", "gpu_memory_mb": 8192}',NULL,0,'My Thesis',NULL);
INSERT INTO "workspaces" VALUES(4012612347270869073,3,'','{"gpu_mode": "whole", "gpu_count": 3}','Saved.',1,NULL,NULL);
INSERT INTO "workspaces" VALUES(4265233724808175695,2,'job/1','{"size": "light"}',NULL,0,NULL,3600.0);
CREATE UNIQUE INDEX owners_by_account ON owners (account) WHERE deleted = 0;
CREATE UNIQUE INDEX owners_by_name ON owners (name) WHERE deleted = 0;
CREATE UNIQUE INDEX one_live_grant ON grants (workspace_id) WHERE released_at IS NULL;
CREATE INDEX jobs_by_end ON jobs (ended_at);
CREATE INDEX jobs_to_watch ON jobs (needs_watching);
COMMIT;
