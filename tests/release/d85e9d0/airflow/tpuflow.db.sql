BEGIN TRANSACTION;
CREATE TABLE tpuflow_acceptances (
	pk INTEGER NOT NULL, 
	series_pk INTEGER NOT NULL, 
	night DATE NOT NULL, 
	started_at DOUBLE NOT NULL, 
	level DOUBLE NOT NULL, 
	note TEXT NOT NULL, 
	author TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	PRIMARY KEY (pk), 
	FOREIGN KEY(series_pk) REFERENCES tpuflow_series (pk)
);
CREATE TABLE tpuflow_claims (
	realm TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	slot INTEGER NOT NULL, 
	holder TEXT NOT NULL, 
	expires_at DOUBLE, 
	PRIMARY KEY (realm, "key", slot), 
	UNIQUE (realm, "key", holder)
);
INSERT INTO "tpuflow_claims" VALUES('emulator','watch:emulated-project/us-east5-b/train',0,'the Airflow run manual__2026-12-25T17:10:35.143204+00:00 of tpu_babysitter',1798218824.1826396);
CREATE TABLE tpuflow_details (
	run_pk INTEGER NOT NULL, 
	events INTEGER NOT NULL, 
	result TEXT NOT NULL, 
	journal TEXT NOT NULL, 
	PRIMARY KEY (run_pk), 
	FOREIGN KEY(run_pk) REFERENCES tpuflow_runs (pk)
);
CREATE TABLE tpuflow_documents (
	realm TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (realm, kind, "key")
);
INSERT INTO "tpuflow_documents" VALUES('emulator','watch','emulated-project/us-east5-b/train','{"names": ["train"], "options": {"run": "[ -z \"$RECORDING\" ] || sleep 1000"}, "plan": {"owner": {"deployment": "pinned", "dag": "babysit", "run": "emulated-project/us-east5-b", "test": "train"}, "name": "train", "generation": 1798218641888, "rerun": false, "places": [{"project": "emulated-project", "zone": "us-east5-b", "tpu": {"allow_unlisted": true, "accelerator": "v6e-1", "existing": null, "zones": ["us-east5-b"], "project": "emulated-project", "tier": "on-demand", "reservation": null, "provisioning": "node", "wait": null, "slices": 1, "runtime": "v2-alpha-tpuv6e", "network": "default", "subnetwork": "default", "external_ips": false, "service_account": null, "scopes": [], "tags": [], "labels": {}, "disks": []}, "request_name": null, "node_fields": {}}], "budgets": {"admission": null, "queue": null, "connect": null, "setup": null, "run": null, "unreachable": null, "repair": 1800.0, "evidence": 90.0, "late_create": 60.0, "denied": 300.0, "collect": 300.0, "release": 1200.0, "keep_on_failure": 0.0, "preemptions": null, "restarts": 3, "healthy_after": 600.0, "backoff": 10.0, "quota_backoff": 60.0, "longest_backoff": 300.0}, "limit": null, "watch": {"release": false, "startup_is_job": false, "secret_metadata": {}}, "awaited_steps": [], "date": "2026-12-25", "metrics": {}, "versions": {}, "overrides": {}, "quarantined": false, "stale": false}, "metadata": "gAAAAABrLqORZF7pvrdqDr8cRDb4iDYHwsOUy4aMbW4YAn1YcrX8pIfSJtM7ZE18Ez5JF2BBmbHF1-7_oS-pFNS_h5OhmtYFtbYll7BOt_TzeGRC8NXWrzQ=", "journal": {"steps": [{"name": "job", "kind": "work", "script": "[ -z \"$RECORDING\" ] || sleep 1000", "env": {}, "secrets": {}, "uploads": [], "texts": {}, "workers": null, "timeout": null, "stall": null, "grace": 60.0, "cleanup": null, "bound_to_versions": false, "needs_chips": true, "stack_interval": null, "reports": [], "on_failure": null}], "events": [{"at": 1798218641.888846, "message": "", "kind": "began"}, {"at": 1798218641.888846, "message": "", "kind": "requested", "place": 0, "zone": "us-east5-b", "number": 1, "expires_at": null}, {"at": 1798218641.888846, "message": "adopted train", "kind": "accepted", "operation": null, "adopted": ["5207599827765399312"]}, {"at": 1798218642.8314452, "message": "train is READY after 0.9s, with 1 worker", "kind": "ready", "uid": "5207599827765399312", "accelerator": "v6e-1", "workers": [{"index": 0, "slice": 0, "internal_ip": "127.106.191.166", "external_ip": null, "hostname": null, "host_keys": []}]}, {"at": 1798218643.0268955, "message": "", "kind": "called", "call": "grant", "os_login_project": null}, {"at": 1798218643.5679157, "message": "", "kind": "connected", "workers": [{"index": 0, "slice": 0, "internal_ip": "127.106.191.166", "external_ip": null, "hostname": null, "host_keys": ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAICX1ukv+2V6OHmDNnUzX1Fek974OIq945AA0cU6H8RUv"]}], "boot_ids": ["c68a74f7-72a2-44f8-bad0-cd9660b88a1e"], "maintenance": ""}, {"at": 1798218643.621759, "message": "", "kind": "prepared", "expires_at": null}, {"at": 1798218643.6938546, "message": "starting job", "kind": "step_started", "step": "job", "attempt": 1}, {"at": 1798218643.782238, "message": "", "kind": "step_launched"}]}}');
CREATE TABLE tpuflow_points (
	run_pk INTEGER NOT NULL, 
	series_pk INTEGER NOT NULL, 
	value DOUBLE NOT NULL, 
	verdict TEXT NOT NULL, 
	gates BOOLEAN NOT NULL, 
	baseline DOUBLE, 
	low DOUBLE, 
	high DOUBLE, 
	since DATE, 
	PRIMARY KEY (run_pk, series_pk), 
	FOREIGN KEY(run_pk) REFERENCES tpuflow_runs (pk), 
	FOREIGN KEY(series_pk) REFERENCES tpuflow_series (pk)
)
 WITHOUT ROWID

;
CREATE TABLE tpuflow_runs (
	pk INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	realm TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	generation BIGINT NOT NULL, 
	superseded BOOLEAN NOT NULL, 
	dag TEXT NOT NULL, 
	run TEXT NOT NULL, 
	test TEXT NOT NULL, 
	night DATE NOT NULL, 
	started_at DOUBLE NOT NULL, 
	outcome TEXT NOT NULL, 
	leaked BOOLEAN NOT NULL, 
	stale BOOLEAN NOT NULL, 
	quarantined BOOLEAN NOT NULL, 
	overridden BOOLEAN NOT NULL, 
	chip_hours DOUBLE NOT NULL, 
	cost DOUBLE, 
	PRIMARY KEY (pk), 
	UNIQUE (id)
);
CREATE TABLE tpuflow_series (
	pk INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	realm TEXT NOT NULL, 
	dag TEXT NOT NULL, 
	test TEXT NOT NULL, 
	accelerator TEXT NOT NULL, 
	slices INTEGER NOT NULL, 
	metric TEXT NOT NULL, 
	dimensions JSON NOT NULL, 
	unit TEXT, 
	better TEXT, 
	PRIMARY KEY (pk), 
	UNIQUE (id)
);
CREATE TABLE tpuflow_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT tpuflow_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "tpuflow_version" VALUES('0001');
CREATE INDEX ix_tpuflow_runs_owner ON tpuflow_runs (owner);
CREATE INDEX ix_tpuflow_runs_night ON tpuflow_runs (realm, night);
CREATE INDEX ix_tpuflow_runs_test ON tpuflow_runs (realm, dag, test, night, started_at);
CREATE INDEX ix_tpuflow_series_test ON tpuflow_series (realm, dag, test);
CREATE INDEX ix_tpuflow_acceptances_series_pk ON tpuflow_acceptances (series_pk);
COMMIT;
