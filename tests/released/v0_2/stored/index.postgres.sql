SELECT pg_catalog.set_config('search_path', '', false);
CREATE SCHEMA flock;
CREATE SCHEMA flock_search;
CREATE EXTENSION IF NOT EXISTS vector WITH SCHEMA flock;
CREATE TABLE flock.blobs (
    digest text NOT NULL,
    data bytea NOT NULL
);
CREATE TABLE flock.cache (
    key text NOT NULL,
    occurrence integer NOT NULL,
    address text NOT NULL,
    maker text NOT NULL,
    inputs text NOT NULL,
    parts text NOT NULL,
    value text NOT NULL,
    owner text,
    session text,
    rowid bigint NOT NULL
);
CREATE SEQUENCE flock.cache_rowid_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE flock.cache_rowid_seq OWNED BY flock.cache.rowid;
CREATE TABLE flock.format (
    version integer NOT NULL
);
CREATE TABLE flock.open_batches (
    key text NOT NULL,
    batch text NOT NULL
);
CREATE TABLE flock.records (
    run bigint NOT NULL,
    kind text NOT NULL,
    address text NOT NULL,
    copied integer DEFAULT 0 NOT NULL,
    body text NOT NULL,
    rowid bigint NOT NULL
);
CREATE SEQUENCE flock.records_rowid_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE flock.records_rowid_seq OWNED BY flock.records.rowid;
CREATE TABLE flock.runs (
    number bigint NOT NULL,
    id text NOT NULL,
    flock text NOT NULL,
    start text NOT NULL,
    input text NOT NULL,
    status text NOT NULL,
    lease text,
    created double precision NOT NULL,
    updated double precision NOT NULL,
    batch text,
    forked_from text,
    session text,
    last_turn bigint,
    owner text DEFAULT ''::text NOT NULL,
    epoch integer DEFAULT 0 NOT NULL,
    expires double precision,
    format integer DEFAULT 1 NOT NULL,
    definition text,
    line integer,
    error text,
    steps bigint,
    calls bigint,
    input_tokens bigint,
    output_tokens bigint,
    cached_tokens bigint,
    cost double precision,
    seconds double precision
);
CREATE SEQUENCE flock.runs_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE flock.runs_number_seq OWNED BY flock.runs.number;
CREATE TABLE flock.state (
    number bigint NOT NULL,
    space text NOT NULL,
    key text NOT NULL,
    owner text NOT NULL,
    value text NOT NULL
);
CREATE SEQUENCE flock.state_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE flock.state_number_seq OWNED BY flock.state.number;
CREATE TABLE flock.turns (
    number bigint NOT NULL,
    session text NOT NULL,
    body text NOT NULL,
    owner text NOT NULL,
    run bigint
);
CREATE SEQUENCE flock.turns_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE flock.turns_number_seq OWNED BY flock.turns.number;
CREATE TABLE flock_search.{index}_about (
    format integer,
    embedder text,
    dimensions integer
);
CREATE TABLE flock_search.{index}_entries (
    id bigint NOT NULL,
    source text,
    start integer,
    page integer,
    digest text,
    vector flock.vector,
    text text,
    words text,
    found_by tsvector GENERATED ALWAYS AS (to_tsvector('english'::regconfig, words)) STORED
);
CREATE SEQUENCE flock_search.{index}_entries_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE flock_search.{index}_entries_id_seq OWNED BY flock_search.{index}_entries.id;
CREATE TABLE flock_search.{index}_sources (
    name text NOT NULL,
    digest text,
    problem text
);
ALTER TABLE ONLY flock.cache ALTER COLUMN rowid SET DEFAULT nextval('flock.cache_rowid_seq'::regclass);
ALTER TABLE ONLY flock.records ALTER COLUMN rowid SET DEFAULT nextval('flock.records_rowid_seq'::regclass);
ALTER TABLE ONLY flock.runs ALTER COLUMN number SET DEFAULT nextval('flock.runs_number_seq'::regclass);
ALTER TABLE ONLY flock.state ALTER COLUMN number SET DEFAULT nextval('flock.state_number_seq'::regclass);
ALTER TABLE ONLY flock.turns ALTER COLUMN number SET DEFAULT nextval('flock.turns_number_seq'::regclass);
ALTER TABLE ONLY flock_search.{index}_entries ALTER COLUMN id SET DEFAULT nextval('flock_search.{index}_entries_id_seq'::regclass);
INSERT INTO flock.format VALUES (2);
INSERT INTO flock_search.{index}_about VALUES (1, 'function/Library.embed', 64);
INSERT INTO flock_search.{index}_entries VALUES (1, 'parking.md', 0, NULL, 'bb42977f38647318a232c8e6d66cd1a8', '[0,0,0,0,0,0,0,0,0,0,0.40824828,0,0,0,0,0,0,0,0,0,0.40824828,0,0,0,0,0,0,0,0,0.40824828,0,0,0,0,0,0,0.40824828,0,0.40824828,0,0,0,0,0,0,0,0,0,0,0,0,0,0.40824828,0,0,0,0,0,0,0,0,0,0,0]', 'Leave your car behind the shop.', 'parking leave your car behind the shop', DEFAULT);
INSERT INTO flock_search.{index}_entries VALUES (2, 'returns.md', 0, NULL, '49fadf002b93bf7b975ea29476cc0ee7', '[0,0,0,0,0,0,0,0,0,0,0,0.755929,0,0,0,0,0,0.3779645,0,0.3779645,0,0,0,0,0.3779645,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0]', 'A refund takes five days.', 'returns a refund takes five days', DEFAULT);
INSERT INTO flock_search.{index}_sources VALUES ('parking.md', 'bb42977f38647318a232c8e6d66cd1a8 1', NULL);
INSERT INTO flock_search.{index}_sources VALUES ('returns.md', '49fadf002b93bf7b975ea29476cc0ee7 1', NULL);
SELECT pg_catalog.setval('flock.cache_rowid_seq', 1, false);
SELECT pg_catalog.setval('flock.records_rowid_seq', 1, false);
SELECT pg_catalog.setval('flock.runs_number_seq', 1, false);
SELECT pg_catalog.setval('flock.state_number_seq', 1, false);
SELECT pg_catalog.setval('flock.turns_number_seq', 1, false);
SELECT pg_catalog.setval('flock_search.{index}_entries_id_seq', 2, true);
ALTER TABLE ONLY flock.blobs
    ADD CONSTRAINT blobs_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY flock.cache
    ADD CONSTRAINT cache_key_occurrence_key UNIQUE (key, occurrence);
ALTER TABLE ONLY flock.cache
    ADD CONSTRAINT cache_pkey PRIMARY KEY (rowid);
ALTER TABLE ONLY flock.open_batches
    ADD CONSTRAINT open_batches_pkey PRIMARY KEY (key);
ALTER TABLE ONLY flock.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (rowid);
ALTER TABLE ONLY flock.runs
    ADD CONSTRAINT runs_id_key UNIQUE (id);
ALTER TABLE ONLY flock.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (number);
ALTER TABLE ONLY flock.state
    ADD CONSTRAINT state_pkey PRIMARY KEY (number);
ALTER TABLE ONLY flock.state
    ADD CONSTRAINT state_space_key_key UNIQUE (space, key);
ALTER TABLE ONLY flock.turns
    ADD CONSTRAINT turns_pkey PRIMARY KEY (number);
ALTER TABLE ONLY flock_search.{index}_entries
    ADD CONSTRAINT {index}_entries_pkey PRIMARY KEY (id);
ALTER TABLE ONLY flock_search.{index}_sources
    ADD CONSTRAINT {index}_sources_pkey PRIMARY KEY (name);
CREATE INDEX cache_by_inputs ON flock.cache USING btree (maker, inputs, rowid);
CREATE INDEX cache_by_maker ON flock.cache USING btree (maker, rowid);
CREATE INDEX cache_by_owner ON flock.cache USING btree (owner, session);
CREATE INDEX records_by_run ON flock.records USING btree (run, rowid);
CREATE INDEX runs_by_batch ON flock.runs USING btree (batch) WHERE (batch IS NOT NULL);
CREATE INDEX runs_by_owner ON flock.runs USING btree (owner) WHERE (owner <> ''::text);
CREATE INDEX runs_by_session ON flock.runs USING btree (session, owner, status) WHERE (session IS NOT NULL);
CREATE INDEX runs_unended ON flock.runs USING btree (status) WHERE (status = ANY (ARRAY['running'::text, 'interrupted'::text]));
CREATE INDEX state_by_owner ON flock.state USING btree (owner) WHERE (owner <> ''::text);
CREATE INDEX state_by_space ON flock.state USING btree (space, number);
CREATE INDEX turns_by_session ON flock.turns USING btree (owner, session, number);
CREATE INDEX {index}_entries_digest_idx ON flock_search.{index}_entries USING btree (digest) WHERE (vector IS NOT NULL);
CREATE INDEX {index}_entries_digest_idx1 ON flock_search.{index}_entries USING btree (digest) WHERE (vector IS NULL);
CREATE INDEX {index}_entries_found_by_idx ON flock_search.{index}_entries USING gin (found_by) WITH (fastupdate=off);
CREATE INDEX {index}_entries_source_start_idx ON flock_search.{index}_entries USING btree (source, start);
