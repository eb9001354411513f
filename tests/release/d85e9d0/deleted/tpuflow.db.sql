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
CREATE INDEX ix_tpuflow_runs_test ON tpuflow_runs (realm, dag, test, night, started_at);
CREATE INDEX ix_tpuflow_runs_night ON tpuflow_runs (realm, night);
CREATE INDEX ix_tpuflow_series_test ON tpuflow_series (realm, dag, test);
CREATE INDEX ix_tpuflow_acceptances_series_pk ON tpuflow_acceptances (series_pk);
COMMIT;
