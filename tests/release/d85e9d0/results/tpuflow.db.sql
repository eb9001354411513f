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
INSERT INTO "tpuflow_acceptances" VALUES(1,1,'2026-03-09',0.0,80.0,'A safer kernel.','ops',1798218616.4678576);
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
INSERT INTO "tpuflow_details" VALUES(1,7,'{"id":"f6ef2aaabd131aad5f2a","dag":"suite","run":"run-0","test":"bench","night":"2026-03-01","outcome":"passed","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","metrics":[{"name":"speed","value":100.0,"unit":"tok/s","better":"higher","verdict":"no_baseline","gates":true}],"versions":{"jax":"1"},"started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}','{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"passed","readings":{"measurements":[{"name":"speed","value":100.0,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"","kind":"ended","outcome":"passed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO "tpuflow_details" VALUES(2,7,'{"id":"ec6de93a3d938d00d246","dag":"suite","run":"run-1","test":"bench","night":"2026-03-02","outcome":"passed","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","metrics":[{"name":"speed","value":101.0,"unit":"tok/s","better":"higher","verdict":"no_baseline","gates":true}],"versions":{"jax":"1"},"started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}','{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"passed","readings":{"measurements":[{"name":"speed","value":101.0,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"","kind":"ended","outcome":"passed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO "tpuflow_details" VALUES(3,7,'{"id":"e9b50c1bf68e3e8295f4","dag":"suite","run":"run-2","test":"bench","night":"2026-03-03","outcome":"passed","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","metrics":[{"name":"speed","value":99.0,"unit":"tok/s","better":"higher","verdict":"no_baseline","gates":true}],"versions":{"jax":"1"},"started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}','{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"passed","readings":{"measurements":[{"name":"speed","value":99.0,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"","kind":"ended","outcome":"passed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO "tpuflow_details" VALUES(4,7,'{"id":"53f2656badc9fa8b4d27","dag":"suite","run":"run-3","test":"bench","night":"2026-03-04","outcome":"passed","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","metrics":[{"name":"speed","value":100.5,"unit":"tok/s","better":"higher","verdict":"no_baseline","gates":true}],"versions":{"jax":"1"},"started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}','{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"passed","readings":{"measurements":[{"name":"speed","value":100.5,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"","kind":"ended","outcome":"passed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO "tpuflow_details" VALUES(5,7,'{"id":"2548030195570682e705","dag":"suite","run":"run-4","test":"bench","night":"2026-03-05","outcome":"passed","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","metrics":[{"name":"speed","value":99.5,"unit":"tok/s","better":"higher","verdict":"no_baseline","gates":true}],"versions":{"jax":"1"},"started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}','{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"passed","readings":{"measurements":[{"name":"speed","value":99.5,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"","kind":"ended","outcome":"passed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO "tpuflow_details" VALUES(6,7,'{"id":"e014bbf6ad70258f0a37","dag":"suite","run":"run-5","test":"bench","night":"2026-03-06","outcome":"passed","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","metrics":[{"name":"speed","value":100.0,"unit":"tok/s","better":"higher","verdict":"ok","gates":true,"baseline":100.0,"low":92.55022449242604,"high":107.44977550757396}],"versions":{"jax":"1"},"started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}','{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"passed","readings":{"measurements":[{"name":"speed","value":100.0,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"","kind":"ended","outcome":"passed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO "tpuflow_details" VALUES(7,7,'{"id":"c90eb09940d6fd40a537","dag":"suite","run":"run-6","test":"bench","night":"2026-03-07","outcome":"passed","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","metrics":[{"name":"speed","value":100.8,"unit":"tok/s","better":"higher","verdict":"ok","gates":true,"baseline":100.0,"low":92.55022449242604,"high":107.44977550757396}],"versions":{"jax":"1"},"started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}','{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"passed","readings":{"measurements":[{"name":"speed","value":100.8,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"","kind":"ended","outcome":"passed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO "tpuflow_details" VALUES(8,7,'{"id":"99a8422208d36f67a4fc","dag":"suite","run":"run-7","test":"bench","night":"2026-03-08","outcome":"passed","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","metrics":[{"name":"speed","value":99.2,"unit":"tok/s","better":"higher","verdict":"ok","gates":true,"baseline":100.0,"low":92.55022449242604,"high":107.44977550757396}],"versions":{"jax":"1"},"started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}','{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"passed","readings":{"measurements":[{"name":"speed","value":99.2,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"","kind":"ended","outcome":"passed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO "tpuflow_details" VALUES(9,7,'{"id":"b98db32a665e741a0f45","dag":"suite","run":"run-8","test":"bench","night":"2026-03-09","outcome":"regressed","reason":"speed is 80 tok/s, -20.0% from the baseline of 100, since 2026-03-09. Changed then: jax 1 -> 2.","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","metrics":[{"name":"speed","value":80.0,"unit":"tok/s","better":"higher","verdict":"regressed","gates":true,"baseline":100.0,"low":94.81635791638875,"high":105.18364208361125,"since":"2026-03-09","changed_versions":{"jax":["1","2"]},"message":"is 80 tok/s, -20.0% from the baseline of 100, since 2026-03-09. Changed then: jax 1 -> 2."}],"versions":{"jax":"2"},"started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}','{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"passed","readings":{"measurements":[{"name":"speed","value":80.0,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"","kind":"ended","outcome":"passed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO "tpuflow_details" VALUES(10,7,'{"id":"50038c3e8f9e4023ff92","dag":"suite","run":"run-9","test":"bench","night":"2026-03-10","outcome":"failed","reason":"exit code 1","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}','{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"failed","readings":{"measurements":[{"name":"speed","value":1.0,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"exit code 1","kind":"ended","outcome":"failed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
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
INSERT INTO "tpuflow_points" VALUES(1,1,100.0,'no_baseline',1,NULL,NULL,NULL,NULL);
INSERT INTO "tpuflow_points" VALUES(2,1,101.0,'no_baseline',1,NULL,NULL,NULL,NULL);
INSERT INTO "tpuflow_points" VALUES(3,1,99.0,'no_baseline',1,NULL,NULL,NULL,NULL);
INSERT INTO "tpuflow_points" VALUES(4,1,100.5,'no_baseline',1,NULL,NULL,NULL,NULL);
INSERT INTO "tpuflow_points" VALUES(5,1,99.5,'no_baseline',1,NULL,NULL,NULL,NULL);
INSERT INTO "tpuflow_points" VALUES(6,1,100.0,'ok',1,100.0,92.55022449242604,107.44977550757396,NULL);
INSERT INTO "tpuflow_points" VALUES(7,1,100.8,'ok',1,100.0,92.55022449242604,107.44977550757396,NULL);
INSERT INTO "tpuflow_points" VALUES(8,1,99.2,'ok',1,100.0,92.55022449242604,107.44977550757396,NULL);
INSERT INTO "tpuflow_points" VALUES(9,1,80.0,'regressed',1,100.0,94.816357916388753,105.18364208361125,'2026-03-09');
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
INSERT INTO "tpuflow_runs" VALUES(1,'f6ef2aaabd131aad5f2a','emulator','3c91652acf12370a391de901cd45ed3a',1,0,'suite','run-0','bench','2026-03-01',0.0,'passed',0,0,0,0,1.0,2.7);
INSERT INTO "tpuflow_runs" VALUES(2,'ec6de93a3d938d00d246','emulator','23a82c0d82f7fd106a66f24e10e6e316',1,0,'suite','run-1','bench','2026-03-02',0.0,'passed',0,0,0,0,1.0,2.7);
INSERT INTO "tpuflow_runs" VALUES(3,'e9b50c1bf68e3e8295f4','emulator','ac2600072843bd11f2083bb1f699f56b',1,0,'suite','run-2','bench','2026-03-03',0.0,'passed',0,0,0,0,1.0,2.7);
INSERT INTO "tpuflow_runs" VALUES(4,'53f2656badc9fa8b4d27','emulator','88ea70416b6e40a7db8a72ae9d595c94',1,0,'suite','run-3','bench','2026-03-04',0.0,'passed',0,0,0,0,1.0,2.7);
INSERT INTO "tpuflow_runs" VALUES(5,'2548030195570682e705','emulator','76dc2768fa468ca4d4836f357b6744f3',1,0,'suite','run-4','bench','2026-03-05',0.0,'passed',0,0,0,0,1.0,2.7);
INSERT INTO "tpuflow_runs" VALUES(6,'e014bbf6ad70258f0a37','emulator','3b0691103dc79018e41c03dbf3ef600d',1,0,'suite','run-5','bench','2026-03-06',0.0,'passed',0,0,0,0,1.0,2.7);
INSERT INTO "tpuflow_runs" VALUES(7,'c90eb09940d6fd40a537','emulator','0aa158dba927940a6cb0e05284a102b9',1,0,'suite','run-6','bench','2026-03-07',0.0,'passed',0,0,0,0,1.0,2.7);
INSERT INTO "tpuflow_runs" VALUES(8,'99a8422208d36f67a4fc','emulator','28c360da9d729b54bc8514318d05aa7a',1,0,'suite','run-7','bench','2026-03-08',0.0,'passed',0,0,0,0,1.0,2.7);
INSERT INTO "tpuflow_runs" VALUES(9,'b98db32a665e741a0f45','emulator','416eff0d9a9692eee215ced45952a962',1,0,'suite','run-8','bench','2026-03-09',0.0,'regressed',0,0,0,0,1.0,2.7);
INSERT INTO "tpuflow_runs" VALUES(10,'50038c3e8f9e4023ff92','emulator','859e6db1742d584fca0ef3e39df5edc1',1,0,'suite','run-9','bench','2026-03-10',0.0,'failed',0,0,0,0,1.0,2.7);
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
INSERT INTO "tpuflow_series" VALUES(1,'4e6338098ec69920f1bf','emulator','suite','bench','v6e-4',1,'speed','{}','tok/s','higher');
CREATE TABLE tpuflow_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT tpuflow_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "tpuflow_version" VALUES('0001');
CREATE INDEX ix_tpuflow_runs_night ON tpuflow_runs (realm, night);
CREATE INDEX ix_tpuflow_runs_owner ON tpuflow_runs (owner);
CREATE INDEX ix_tpuflow_runs_test ON tpuflow_runs (realm, dag, test, night, started_at);
CREATE INDEX ix_tpuflow_series_test ON tpuflow_series (realm, dag, test);
CREATE INDEX ix_tpuflow_acceptances_series_pk ON tpuflow_acceptances (series_pk);
COMMIT;
