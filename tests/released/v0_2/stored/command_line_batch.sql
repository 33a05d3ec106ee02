BEGIN TRANSACTION;
CREATE TABLE blobs(digest TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE cache(
            key TEXT NOT NULL,
            occurrence INTEGER NOT NULL,
            address TEXT NOT NULL,
            maker TEXT NOT NULL,
            inputs TEXT NOT NULL,
            parts TEXT NOT NULL,
            value TEXT NOT NULL, owner TEXT, session TEXT,
            UNIQUE(key, occurrence)
        );
CREATE TABLE open_batches(key TEXT PRIMARY KEY, batch TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "open_batches" VALUES('a29a71cd7486bca5beb421e66ca71707efa7fdd10509c1a8668f662e189b91d9','6fdc3218');
CREATE TABLE records(
            run INTEGER NOT NULL,
            kind TEXT NOT NULL,
            address TEXT NOT NULL,
            copied INTEGER NOT NULL DEFAULT 0,
            body TEXT NOT NULL
        );
INSERT INTO "records" VALUES(1,'step','0',0,'{"agent":"pay","in":["order"],"out":{"receipt":"paid 1"},"to":{},"at":1798743459.807,"s":0.0023}');
INSERT INTO "records" VALUES(1,'end','',0,'{"status":"finished","s":0.0036,"pending":[]}');
INSERT INTO "records" VALUES(3,'step','0',0,'{"agent":"pay","in":["order"],"out":{"receipt":"paid 2"},"to":{},"at":1798743459.815,"s":0.001}');
INSERT INTO "records" VALUES(3,'end','',0,'{"status":"finished","s":0.0045,"pending":[]}');
INSERT INTO "records" VALUES(4,'step','0',0,'{"agent":"pay","in":["order"],"out":{"receipt":"paid 2"},"to":{},"at":1798743459.823,"s":0.0007}');
INSERT INTO "records" VALUES(4,'end','',0,'{"status":"finished","s":0.0023,"pending":[]}');
CREATE TABLE runs(
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            flock TEXT NOT NULL,
            start TEXT NOT NULL,
            input TEXT NOT NULL,
            status TEXT NOT NULL,
            lease TEXT,
            created REAL NOT NULL,
            updated REAL NOT NULL,
            batch TEXT,
            forked_from TEXT,
            session TEXT,
            last_turn INTEGER
        , owner TEXT NOT NULL DEFAULT '', epoch INTEGER NOT NULL DEFAULT 0, expires DOUBLE PRECISION, format INTEGER NOT NULL DEFAULT 1, definition TEXT, line INTEGER, error TEXT, steps BIGINT, calls BIGINT, input_tokens BIGINT, output_tokens BIGINT, cached_tokens BIGINT, cost DOUBLE PRECISION, seconds DOUBLE PRECISION);
INSERT INTO "runs" VALUES(1,'6fdc3218-5c3884cdf0c620735ea1df7a562161eb-0','payments','pay','{"order":1}','finished',NULL,1.79874345980360651016e+09,1.79874345981014895435e+09,'6fdc3218',NULL,NULL,NULL,'',0,NULL,2,'881e1d14cc14',2,NULL,1,0,0,0,0,0.0,3.6251720000564091606e-03);
INSERT INTO "runs" VALUES(2,'6fdc3218-f22a350c-line-3','payments','pay','{"order":"unreadable"}','unreadable',NULL,1.79874345981132102009e+09,1.79874345981132102009e+09,'6fdc3218',NULL,NULL,NULL,'',0,NULL,2,NULL,3,'RowError: Line 3, column ''order'': ''unreadable'' is not a number. Write it like 1234.5, with no unit or words.',NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(3,'6fdc3218-ad7159ddf57e81e638ad60edfefe11d6-0','payments','pay','{"order":2}','finished',NULL,1.79874345981343173976e+09,1.79874345981939172747e+09,'6fdc3218',NULL,NULL,NULL,'',0,NULL,2,'881e1d14cc14',4,NULL,1,0,0,0,0,0.0,4.54172399997787579195e-03);
INSERT INTO "runs" VALUES(4,'6fdc3218-ad7159ddf57e81e638ad60edfefe11d6-1','payments','pay','{"order":2}','finished',NULL,1.79874345982105755805e+09,1.79874345982523489002e+09,'6fdc3218',NULL,NULL,NULL,'',0,NULL,2,'881e1d14cc14',5,NULL,1,0,0,0,0,0.0,2.31765700004871177952e-03);
INSERT INTO "runs" VALUES(5,'6fdc3218-7424f1a685979f3114ba1a538378fbd3-0','payments','pay','{"order":3}','running','12970-3998110ab432',1.79874345982619118691e+09,1.79874345982619118691e+09,'6fdc3218',NULL,NULL,NULL,'',0,NULL,2,'881e1d14cc14',6,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE state(number INTEGER PRIMARY KEY AUTOINCREMENT, space TEXT NOT NULL, key TEXT NOT NULL, owner TEXT NOT NULL, value TEXT NOT NULL, UNIQUE(space, key));
INSERT INTO "state" VALUES(1,'flock.batch_sizes','6fdc3218','','6');
CREATE TABLE turns(number INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT NOT NULL, body TEXT NOT NULL, owner TEXT NOT NULL DEFAULT '', run INTEGER);
CREATE INDEX runs_by_batch ON runs(batch) WHERE batch IS NOT NULL;
CREATE INDEX records_by_run ON records(run);
CREATE INDEX cache_by_maker ON cache(maker);
CREATE INDEX cache_by_inputs ON cache(maker, inputs);
CREATE INDEX turns_by_session ON turns(owner, session);
CREATE INDEX runs_by_session ON runs(session, owner, status) WHERE session IS NOT NULL;
CREATE INDEX runs_by_owner ON runs(owner) WHERE owner <> '';
CREATE INDEX runs_unended ON runs(status) WHERE status IN ('running', 'interrupted');
CREATE INDEX cache_by_owner ON cache(owner, session);
CREATE INDEX state_by_space ON state(space, number);
CREATE INDEX state_by_owner ON state(owner) WHERE owner <> '';
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('state',1);
INSERT INTO "sqlite_sequence" VALUES('runs',5);
COMMIT;
PRAGMA application_id = 1179403083;
PRAGMA user_version = 2;
