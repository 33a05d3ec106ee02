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
CREATE TABLE records(
            run INTEGER NOT NULL,
            kind TEXT NOT NULL,
            address TEXT NOT NULL,
            copied INTEGER NOT NULL DEFAULT 0,
            body TEXT NOT NULL
        );
INSERT INTO "records" VALUES(1,'model','0/0',0,'{"name":"scripted","digest":"9583d3a9e54ed209dd658ea9f63412bc","at":1798743203.558,"s":0.0003,"messages":[{"role":"system","content":"Answer with a JSON object that has these fields:\n- reply (str)"},{"role":"user","content":"message: Help."}],"reply":{"text":"{\"reply\":\"Done.\"}","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(1,'question','0/1',0,'{"agent":"routed","question":"Close the case?","schema":{"properties":{"close":{"title":"Close","type":"boolean"}},"required":["close"],"title":"Answer","type":"object"},"inputs":{}}');
INSERT INTO "records" VALUES(1,'end','',0,'{"status":"paused","s":0.0062,"pending":["0/1"]}');
INSERT INTO "records" VALUES(2,'model','0/0',0,'{"name":"scripted","digest":"9583d3a9e54ed209dd658ea9f63412bc","at":1798743203.562,"s":0.0,"messages":[{"role":"system","content":"Answer with a JSON object that has these fields:\n- reply (str)"},{"role":"user","content":"message: Help."}],"reply":{"text":"{\"reply\":\"Done.\"}","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'question','0/1',0,'{"agent":"signed","question":"Who signs it?","schema":{"properties":{"name":{"title":"Name","type":"string"}},"required":["name"],"title":"Answer","type":"object"},"inputs":{}}');
INSERT INTO "records" VALUES(2,'end','',0,'{"status":"paused","s":0.0019,"pending":["0/1"]}');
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
INSERT INTO "runs" VALUES(1,'routed','asking','routed','{"message":"Help."}','paused',NULL,1.79874320355367302891e+09,1.79874320356077218056e+09,NULL,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(2,'signed','asking','signed','{"message":"Help."}','paused',NULL,1.79874320356185436243e+09,1.79874320356390666967e+09,NULL,NULL,NULL,NULL);
CREATE TABLE turns(number INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT NOT NULL, body TEXT NOT NULL);
CREATE INDEX runs_by_session ON runs(session, status) WHERE session IS NOT NULL;
CREATE INDEX turns_by_session ON turns(session);
CREATE INDEX runs_by_batch ON runs(batch) WHERE batch IS NOT NULL;
CREATE INDEX records_by_run ON records(run);
CREATE INDEX cache_by_maker ON cache(maker);
CREATE INDEX cache_by_inputs ON cache(maker, inputs);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',2);
COMMIT;
PRAGMA application_id = 1179403083;
PRAGMA user_version = 1;
