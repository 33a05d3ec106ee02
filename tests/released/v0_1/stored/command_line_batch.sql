BEGIN TRANSACTION;
CREATE TABLE blobs(digest TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE cache(
            key TEXT NOT NULL,
            occurrence INTEGER NOT NULL,
            address TEXT NOT NULL,
            maker TEXT NOT NULL,
            inputs TEXT NOT NULL,
            parts TEXT NOT NULL,
            value TEXT NOT NULL,
            UNIQUE(key, occurrence)
        );
CREATE TABLE open_batches(key TEXT PRIMARY KEY, batch TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "open_batches" VALUES('e7bfcbc2a57b3441087f13703407201275e65cd4c6c8a4c1d8ec0988ff763769','2d73d62f');
CREATE TABLE records(
            run INTEGER NOT NULL,
            kind TEXT NOT NULL,
            address TEXT NOT NULL,
            copied INTEGER NOT NULL DEFAULT 0,
            body TEXT NOT NULL
        );
INSERT INTO "records" VALUES(1,'step','0',0,'{"agent":"pay","in":["order"],"out":{"receipt":"paid 1"},"to":{},"at":1798743203.978,"s":0.0017}');
INSERT INTO "records" VALUES(1,'end','',0,'{"status":"finished","s":0.0026,"pending":[]}');
INSERT INTO "records" VALUES(2,'step','0',0,'{"agent":"pay","in":["order"],"out":{"receipt":"paid 2"},"to":{},"at":1798743203.981,"s":0.001}');
INSERT INTO "records" VALUES(2,'end','',0,'{"status":"finished","s":0.0017,"pending":[]}');
INSERT INTO "records" VALUES(3,'step','0',0,'{"agent":"pay","in":["order"],"out":{"receipt":"paid 2"},"to":{},"at":1798743203.983,"s":0.0007}');
INSERT INTO "records" VALUES(3,'end','',0,'{"status":"finished","s":0.0015,"pending":[]}');
CREATE TABLE runs(
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            flock TEXT NOT NULL,
            start TEXT NOT NULL,
            input TEXT NOT NULL,
            status TEXT NOT NULL,
            owner TEXT,
            created REAL NOT NULL,
            updated REAL NOT NULL,
            batch TEXT,
            forked_from TEXT,
            session TEXT,
            last_turn INTEGER
        );
INSERT INTO "runs" VALUES(1,'2d73d62f-0-b6719c02','payments','pay','{"order":1}','finished',NULL,1.7987432039766497612e+09,1.79874320397991156574e+09,'2d73d62f',NULL,NULL,NULL);
INSERT INTO "runs" VALUES(2,'2d73d62f-1-43d7cc22','payments','pay','{"order":2}','finished',NULL,1.79874320398052406312e+09,1.79874320398236203191e+09,'2d73d62f',NULL,NULL,NULL);
INSERT INTO "runs" VALUES(3,'2d73d62f-2-43d7cc22','payments','pay','{"order":2}','finished',NULL,1.79874320398277330393e+09,1.79874320398435664182e+09,'2d73d62f',NULL,NULL,NULL);
INSERT INTO "runs" VALUES(4,'2d73d62f-3-12a2e232','payments','pay','{"order":3}','running','5855-a14f8ba9d83f',1.79874320398477911949e+09,1.79874320398477911949e+09,'2d73d62f',NULL,NULL,NULL);
CREATE TABLE turns(number INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT NOT NULL, body TEXT NOT NULL);
CREATE INDEX runs_by_session ON runs(session, status) WHERE session IS NOT NULL;
CREATE INDEX turns_by_session ON turns(session);
CREATE INDEX runs_by_batch ON runs(batch) WHERE batch IS NOT NULL;
CREATE INDEX records_by_run ON records(run);
CREATE INDEX cache_by_maker ON cache(maker);
CREATE INDEX cache_by_inputs ON cache(maker, inputs);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',4);
COMMIT;
PRAGMA application_id = 1179403083;
PRAGMA user_version = 1;
