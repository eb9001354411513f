SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.tpuflow_acceptances (
    pk integer NOT NULL,
    series_pk integer NOT NULL,
    night date NOT NULL,
    started_at double precision NOT NULL,
    level double precision NOT NULL,
    note text NOT NULL,
    author text NOT NULL,
    at double precision NOT NULL
);
CREATE SEQUENCE public.tpuflow_acceptances_pk_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.tpuflow_acceptances_pk_seq OWNED BY public.tpuflow_acceptances.pk;
CREATE TABLE public.tpuflow_claims (
    realm text NOT NULL,
    key text NOT NULL,
    slot integer NOT NULL,
    holder text NOT NULL,
    expires_at double precision
);
CREATE TABLE public.tpuflow_details (
    run_pk integer NOT NULL,
    events integer NOT NULL,
    result text NOT NULL,
    journal text NOT NULL
);
CREATE TABLE public.tpuflow_documents (
    realm text NOT NULL,
    kind text NOT NULL,
    key text NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.tpuflow_points (
    run_pk integer NOT NULL,
    series_pk integer NOT NULL,
    value double precision NOT NULL,
    verdict text NOT NULL,
    gates boolean NOT NULL,
    baseline double precision,
    low double precision,
    high double precision,
    since date
);
CREATE TABLE public.tpuflow_runs (
    pk integer NOT NULL,
    id text NOT NULL,
    realm text NOT NULL,
    owner text NOT NULL,
    generation bigint NOT NULL,
    superseded boolean NOT NULL,
    dag text NOT NULL,
    run text NOT NULL,
    test text NOT NULL,
    night date NOT NULL,
    started_at double precision NOT NULL,
    outcome text NOT NULL,
    leaked boolean NOT NULL,
    stale boolean NOT NULL,
    quarantined boolean NOT NULL,
    overridden boolean NOT NULL,
    chip_hours double precision NOT NULL,
    cost double precision
);
CREATE SEQUENCE public.tpuflow_runs_pk_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.tpuflow_runs_pk_seq OWNED BY public.tpuflow_runs.pk;
CREATE TABLE public.tpuflow_series (
    pk integer NOT NULL,
    id text NOT NULL,
    realm text NOT NULL,
    dag text NOT NULL,
    test text NOT NULL,
    accelerator text NOT NULL,
    slices integer NOT NULL,
    metric text NOT NULL,
    dimensions json NOT NULL,
    unit text,
    better text
);
CREATE SEQUENCE public.tpuflow_series_pk_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.tpuflow_series_pk_seq OWNED BY public.tpuflow_series.pk;
CREATE TABLE public.tpuflow_version (
    version_num character varying(32) NOT NULL
);
ALTER TABLE ONLY public.tpuflow_acceptances ALTER COLUMN pk SET DEFAULT nextval('public.tpuflow_acceptances_pk_seq'::regclass);
ALTER TABLE ONLY public.tpuflow_runs ALTER COLUMN pk SET DEFAULT nextval('public.tpuflow_runs_pk_seq'::regclass);
ALTER TABLE ONLY public.tpuflow_series ALTER COLUMN pk SET DEFAULT nextval('public.tpuflow_series_pk_seq'::regclass);
INSERT INTO public.tpuflow_acceptances VALUES (1, 1, '2026-03-09', 0, 80, 'A safer kernel.', 'ops', 1798219465.4373865);
INSERT INTO public.tpuflow_details VALUES (1, 7, '{"id":"f6ef2aaabd131aad5f2a","dag":"suite","run":"run-0","test":"bench","night":"2026-03-01","outcome":"passed","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","metrics":[{"name":"speed","value":100.0,"unit":"tok/s","better":"higher","verdict":"no_baseline","gates":true}],"versions":{"jax":"1"},"started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}', '{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"passed","readings":{"measurements":[{"name":"speed","value":100.0,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"","kind":"ended","outcome":"passed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO public.tpuflow_details VALUES (2, 7, '{"id":"ec6de93a3d938d00d246","dag":"suite","run":"run-1","test":"bench","night":"2026-03-02","outcome":"passed","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","metrics":[{"name":"speed","value":101.0,"unit":"tok/s","better":"higher","verdict":"no_baseline","gates":true}],"versions":{"jax":"1"},"started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}', '{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"passed","readings":{"measurements":[{"name":"speed","value":101.0,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"","kind":"ended","outcome":"passed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO public.tpuflow_details VALUES (3, 7, '{"id":"e9b50c1bf68e3e8295f4","dag":"suite","run":"run-2","test":"bench","night":"2026-03-03","outcome":"passed","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","metrics":[{"name":"speed","value":99.0,"unit":"tok/s","better":"higher","verdict":"no_baseline","gates":true}],"versions":{"jax":"1"},"started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}', '{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"passed","readings":{"measurements":[{"name":"speed","value":99.0,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"","kind":"ended","outcome":"passed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO public.tpuflow_details VALUES (4, 7, '{"id":"53f2656badc9fa8b4d27","dag":"suite","run":"run-3","test":"bench","night":"2026-03-04","outcome":"passed","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","metrics":[{"name":"speed","value":100.5,"unit":"tok/s","better":"higher","verdict":"no_baseline","gates":true}],"versions":{"jax":"1"},"started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}', '{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"passed","readings":{"measurements":[{"name":"speed","value":100.5,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"","kind":"ended","outcome":"passed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO public.tpuflow_details VALUES (5, 7, '{"id":"2548030195570682e705","dag":"suite","run":"run-4","test":"bench","night":"2026-03-05","outcome":"passed","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","metrics":[{"name":"speed","value":99.5,"unit":"tok/s","better":"higher","verdict":"no_baseline","gates":true}],"versions":{"jax":"1"},"started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}', '{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"passed","readings":{"measurements":[{"name":"speed","value":99.5,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"","kind":"ended","outcome":"passed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO public.tpuflow_details VALUES (6, 7, '{"id":"e014bbf6ad70258f0a37","dag":"suite","run":"run-5","test":"bench","night":"2026-03-06","outcome":"passed","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","metrics":[{"name":"speed","value":100.0,"unit":"tok/s","better":"higher","verdict":"ok","gates":true,"baseline":100.0,"low":92.55022449242604,"high":107.44977550757396}],"versions":{"jax":"1"},"started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}', '{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"passed","readings":{"measurements":[{"name":"speed","value":100.0,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"","kind":"ended","outcome":"passed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO public.tpuflow_details VALUES (7, 7, '{"id":"c90eb09940d6fd40a537","dag":"suite","run":"run-6","test":"bench","night":"2026-03-07","outcome":"passed","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","metrics":[{"name":"speed","value":100.8,"unit":"tok/s","better":"higher","verdict":"ok","gates":true,"baseline":100.0,"low":92.55022449242604,"high":107.44977550757396}],"versions":{"jax":"1"},"started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}', '{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"passed","readings":{"measurements":[{"name":"speed","value":100.8,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"","kind":"ended","outcome":"passed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO public.tpuflow_details VALUES (8, 7, '{"id":"99a8422208d36f67a4fc","dag":"suite","run":"run-7","test":"bench","night":"2026-03-08","outcome":"passed","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","metrics":[{"name":"speed","value":99.2,"unit":"tok/s","better":"higher","verdict":"ok","gates":true,"baseline":100.0,"low":92.55022449242604,"high":107.44977550757396}],"versions":{"jax":"1"},"started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}', '{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"passed","readings":{"measurements":[{"name":"speed","value":99.2,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"","kind":"ended","outcome":"passed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO public.tpuflow_details VALUES (9, 7, '{"id":"b98db32a665e741a0f45","dag":"suite","run":"run-8","test":"bench","night":"2026-03-09","outcome":"regressed","reason":"speed is 80 tok/s, -20.0% from the baseline of 100, since 2026-03-09. Changed then: jax 1 -> 2.","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","metrics":[{"name":"speed","value":80.0,"unit":"tok/s","better":"higher","verdict":"regressed","gates":true,"baseline":100.0,"low":94.81635791638875,"high":105.18364208361125,"since":"2026-03-09","changed_versions":{"jax":["1","2"]},"message":"is 80 tok/s, -20.0% from the baseline of 100, since 2026-03-09. Changed then: jax 1 -> 2."}],"versions":{"jax":"2"},"started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}', '{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"passed","readings":{"measurements":[{"name":"speed","value":80.0,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"","kind":"ended","outcome":"passed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO public.tpuflow_details VALUES (10, 7, '{"id":"50038c3e8f9e4023ff92","dag":"suite","run":"run-9","test":"bench","night":"2026-03-10","outcome":"failed","reason":"exit code 1","attempts":1,"zone":"us-east5-b","tier":"on-demand","accelerator":"v6e-4","started_at":0.0,"ended_at":1000.0,"timeline":[{"kind":"queued","start":0.0,"end":100.0,"zone":"us-east5-b"},{"kind":"setup","start":100.0,"end":200.0,"zone":"us-east5-b"},{"kind":"running","start":200.0,"end":1000.0,"zone":"us-east5-b"}],"chip_hours":1.0,"cost":2.7}', '{"steps":[{"name":"setup","kind":"setup","script":"true","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null},{"name":"run","kind":"work","script":"x","env":{},"secrets":{},"uploads":[],"texts":{},"workers":null,"timeout":null,"stall":null,"grace":10.0,"cleanup":null,"bound_to_versions":false,"needs_chips":false,"stack_interval":null,"reports":[],"on_failure":null}],"events":[{"at":0.0,"message":"","kind":"began"},{"at":0.0,"message":"","kind":"requested","place":0,"zone":"us-east5-b","number":1,"expires_at":null},{"at":100.0,"message":"","kind":"ready","uid":"u","accelerator":"v6e-4","workers":[{"index":0,"slice":0,"internal_ip":"127.0.0.2","external_ip":null,"hostname":null,"host_keys":[]}]},{"at":200.0,"message":"","kind":"step_started","step":"run","attempt":1},{"at":1000.0,"message":"","kind":"step_ended","step":"run","attempt":1,"outcome":"failed","readings":{"measurements":[{"name":"speed","value":1.0,"dimensions":{},"unit":null,"better":null}],"versions":{},"problems":[]},"artifacts":null},{"at":1000.0,"message":"exit code 1","kind":"ended","outcome":"failed"},{"at":1000.0,"message":"","kind":"called","call":"delete","os_login_project":null}]}');
INSERT INTO public.tpuflow_points VALUES (1, 1, 100, 'no_baseline', true, NULL, NULL, NULL, NULL);
INSERT INTO public.tpuflow_points VALUES (2, 1, 101, 'no_baseline', true, NULL, NULL, NULL, NULL);
INSERT INTO public.tpuflow_points VALUES (3, 1, 99, 'no_baseline', true, NULL, NULL, NULL, NULL);
INSERT INTO public.tpuflow_points VALUES (4, 1, 100.5, 'no_baseline', true, NULL, NULL, NULL, NULL);
INSERT INTO public.tpuflow_points VALUES (5, 1, 99.5, 'no_baseline', true, NULL, NULL, NULL, NULL);
INSERT INTO public.tpuflow_points VALUES (6, 1, 100, 'ok', true, 100, 92.55022449242604, 107.44977550757396, NULL);
INSERT INTO public.tpuflow_points VALUES (7, 1, 100.8, 'ok', true, 100, 92.55022449242604, 107.44977550757396, NULL);
INSERT INTO public.tpuflow_points VALUES (8, 1, 99.2, 'ok', true, 100, 92.55022449242604, 107.44977550757396, NULL);
INSERT INTO public.tpuflow_points VALUES (9, 1, 80, 'regressed', true, 100, 94.81635791638875, 105.18364208361125, '2026-03-09');
INSERT INTO public.tpuflow_runs VALUES (1, 'f6ef2aaabd131aad5f2a', 'emulator', '3c91652acf12370a391de901cd45ed3a', 1, false, 'suite', 'run-0', 'bench', '2026-03-01', 0, 'passed', false, false, false, false, 1, 2.7);
INSERT INTO public.tpuflow_runs VALUES (2, 'ec6de93a3d938d00d246', 'emulator', '23a82c0d82f7fd106a66f24e10e6e316', 1, false, 'suite', 'run-1', 'bench', '2026-03-02', 0, 'passed', false, false, false, false, 1, 2.7);
INSERT INTO public.tpuflow_runs VALUES (3, 'e9b50c1bf68e3e8295f4', 'emulator', 'ac2600072843bd11f2083bb1f699f56b', 1, false, 'suite', 'run-2', 'bench', '2026-03-03', 0, 'passed', false, false, false, false, 1, 2.7);
INSERT INTO public.tpuflow_runs VALUES (4, '53f2656badc9fa8b4d27', 'emulator', '88ea70416b6e40a7db8a72ae9d595c94', 1, false, 'suite', 'run-3', 'bench', '2026-03-04', 0, 'passed', false, false, false, false, 1, 2.7);
INSERT INTO public.tpuflow_runs VALUES (5, '2548030195570682e705', 'emulator', '76dc2768fa468ca4d4836f357b6744f3', 1, false, 'suite', 'run-4', 'bench', '2026-03-05', 0, 'passed', false, false, false, false, 1, 2.7);
INSERT INTO public.tpuflow_runs VALUES (6, 'e014bbf6ad70258f0a37', 'emulator', '3b0691103dc79018e41c03dbf3ef600d', 1, false, 'suite', 'run-5', 'bench', '2026-03-06', 0, 'passed', false, false, false, false, 1, 2.7);
INSERT INTO public.tpuflow_runs VALUES (7, 'c90eb09940d6fd40a537', 'emulator', '0aa158dba927940a6cb0e05284a102b9', 1, false, 'suite', 'run-6', 'bench', '2026-03-07', 0, 'passed', false, false, false, false, 1, 2.7);
INSERT INTO public.tpuflow_runs VALUES (8, '99a8422208d36f67a4fc', 'emulator', '28c360da9d729b54bc8514318d05aa7a', 1, false, 'suite', 'run-7', 'bench', '2026-03-08', 0, 'passed', false, false, false, false, 1, 2.7);
INSERT INTO public.tpuflow_runs VALUES (9, 'b98db32a665e741a0f45', 'emulator', '416eff0d9a9692eee215ced45952a962', 1, false, 'suite', 'run-8', 'bench', '2026-03-09', 0, 'regressed', false, false, false, false, 1, 2.7);
INSERT INTO public.tpuflow_runs VALUES (10, '50038c3e8f9e4023ff92', 'emulator', '859e6db1742d584fca0ef3e39df5edc1', 1, false, 'suite', 'run-9', 'bench', '2026-03-10', 0, 'failed', false, false, false, false, 1, 2.7);
INSERT INTO public.tpuflow_series VALUES (1, '4e6338098ec69920f1bf', 'emulator', 'suite', 'bench', 'v6e-4', 1, 'speed', '{}', 'tok/s', 'higher');
INSERT INTO public.tpuflow_version VALUES ('0001');
SELECT pg_catalog.setval('public.tpuflow_acceptances_pk_seq', 1, true);
SELECT pg_catalog.setval('public.tpuflow_runs_pk_seq', 10, true);
SELECT pg_catalog.setval('public.tpuflow_series_pk_seq', 9, true);
ALTER TABLE ONLY public.tpuflow_acceptances
    ADD CONSTRAINT tpuflow_acceptances_pkey PRIMARY KEY (pk);
ALTER TABLE ONLY public.tpuflow_claims
    ADD CONSTRAINT tpuflow_claims_pkey PRIMARY KEY (realm, key, slot);
ALTER TABLE ONLY public.tpuflow_claims
    ADD CONSTRAINT tpuflow_claims_realm_key_holder_key UNIQUE (realm, key, holder);
ALTER TABLE ONLY public.tpuflow_details
    ADD CONSTRAINT tpuflow_details_pkey PRIMARY KEY (run_pk);
ALTER TABLE ONLY public.tpuflow_documents
    ADD CONSTRAINT tpuflow_documents_pkey PRIMARY KEY (realm, kind, key);
ALTER TABLE ONLY public.tpuflow_points
    ADD CONSTRAINT tpuflow_points_pkey PRIMARY KEY (run_pk, series_pk);
ALTER TABLE ONLY public.tpuflow_runs
    ADD CONSTRAINT tpuflow_runs_id_key UNIQUE (id);
ALTER TABLE ONLY public.tpuflow_runs
    ADD CONSTRAINT tpuflow_runs_pkey PRIMARY KEY (pk);
ALTER TABLE ONLY public.tpuflow_series
    ADD CONSTRAINT tpuflow_series_id_key UNIQUE (id);
ALTER TABLE ONLY public.tpuflow_series
    ADD CONSTRAINT tpuflow_series_pkey PRIMARY KEY (pk);
ALTER TABLE ONLY public.tpuflow_version
    ADD CONSTRAINT tpuflow_version_pkc PRIMARY KEY (version_num);
CREATE INDEX ix_tpuflow_acceptances_series_pk ON public.tpuflow_acceptances USING btree (series_pk);
CREATE INDEX ix_tpuflow_runs_night ON public.tpuflow_runs USING btree (realm, night);
CREATE INDEX ix_tpuflow_runs_owner ON public.tpuflow_runs USING btree (owner);
CREATE INDEX ix_tpuflow_runs_test ON public.tpuflow_runs USING btree (realm, dag, test, night, started_at);
CREATE INDEX ix_tpuflow_series_test ON public.tpuflow_series USING btree (realm, dag, test);
ALTER TABLE ONLY public.tpuflow_acceptances
    ADD CONSTRAINT tpuflow_acceptances_series_pk_fkey FOREIGN KEY (series_pk) REFERENCES public.tpuflow_series(pk);
ALTER TABLE ONLY public.tpuflow_details
    ADD CONSTRAINT tpuflow_details_run_pk_fkey FOREIGN KEY (run_pk) REFERENCES public.tpuflow_runs(pk);
ALTER TABLE ONLY public.tpuflow_points
    ADD CONSTRAINT tpuflow_points_run_pk_fkey FOREIGN KEY (run_pk) REFERENCES public.tpuflow_runs(pk);
ALTER TABLE ONLY public.tpuflow_points
    ADD CONSTRAINT tpuflow_points_series_pk_fkey FOREIGN KEY (series_pk) REFERENCES public.tpuflow_series(pk);
