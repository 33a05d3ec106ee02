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
INSERT INTO "cache" VALUES('5822ea311f38bfcbdd471df79e368b73',0,'0','flow/orchestrator/evaluation','f396ab7fdbe428183513d59dbed97029','{"inputs":"f396ab7fdbe428183513d59dbed97029","signature":"8a079d9a3cf287bdb47bf0d31ceafdaa","instructions":"28350dc9ad23c10ea89844af9df34d2c","tools":"643d5437104296e21d906ecb15b2c96a","code":"f4fac1dd6dc629612c2679e29318d172","settings":"917ba139bf0c7a2a38f00cde57b2da87","model":"f80fc6e35d1453842b4efe897c4c7372"}','{"value":{"choice":{"shape":"one output per file","sources":["docs/"],"output":"{stem}.summary.md","task":"Do it.","fields":[],"answer":"status"},"calls":1},"transfer":false,"delta":[]}');
INSERT INTO "cache" VALUES('5b657a683c6667c14545460a49a2aad4',0,'0/0/0/0','flow/worker/evaluation','2269a9647bfd88272b42ca0dd39ea6e8','{"inputs":"2269a9647bfd88272b42ca0dd39ea6e8","signature":"e0c2bd546ca96bf7ee2223c9ef7e6a9a","instructions":"2aa7988ff29167f40ed396d9003813d0","tools":"643d5437104296e21d906ecb15b2c96a","code":"f6ca9bad749c2f03158758bd50ec9424","settings":"917ba139bf0c7a2a38f00cde57b2da87","model":"f80fc6e35d1453842b4efe897c4c7372","children":"f497abac7b52bca8bcd81a5649492123"}','{"value":{"text":"a2da7a369e99","calls":1},"transfer":false,"delta":[]}');
INSERT INTO "cache" VALUES('f5ede928175bb44c31ee5af973a0b824',0,'0/0/1/0','flow/worker/evaluation','cc51042eecdf985e998d177a2a8820e4','{"inputs":"cc51042eecdf985e998d177a2a8820e4","signature":"e0c2bd546ca96bf7ee2223c9ef7e6a9a","instructions":"2aa7988ff29167f40ed396d9003813d0","tools":"643d5437104296e21d906ecb15b2c96a","code":"f6ca9bad749c2f03158758bd50ec9424","settings":"917ba139bf0c7a2a38f00cde57b2da87","model":"f80fc6e35d1453842b4efe897c4c7372","children":"f497abac7b52bca8bcd81a5649492123"}','{"value":{"text":"74054eb2bc13","calls":1},"transfer":false,"delta":[]}');
INSERT INTO "cache" VALUES('d91a78844e4ad4c228b616820b3bc103',0,'0/0/2/0','flow/worker/evaluation','37dc7e79ee805a688610f7186dbadb5c','{"inputs":"37dc7e79ee805a688610f7186dbadb5c","signature":"e0c2bd546ca96bf7ee2223c9ef7e6a9a","instructions":"2aa7988ff29167f40ed396d9003813d0","tools":"643d5437104296e21d906ecb15b2c96a","code":"f6ca9bad749c2f03158758bd50ec9424","settings":"917ba139bf0c7a2a38f00cde57b2da87","model":"f80fc6e35d1453842b4efe897c4c7372","children":"f497abac7b52bca8bcd81a5649492123"}','{"value":{"text":"d672b03a57ce","calls":1},"transfer":false,"delta":[]}');
CREATE TABLE open_batches(key TEXT PRIMARY KEY, batch TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE records(
            run INTEGER NOT NULL,
            kind TEXT NOT NULL,
            address TEXT NOT NULL,
            copied INTEGER NOT NULL DEFAULT 0,
            body TEXT NOT NULL
        );
INSERT INTO "records" VALUES(1,'model','0/0/0',0,'{"name":"scripted","digest":"a7162d34f66f98c44b2e0fe983636575","at":1798278580.794,"s":0.0,"messages":[{"role":"system","content":"Plan a job over folders of files. Reply with JSON.\ntask: all that the request says about the content, in its words, without folders and file names.\nfields: the JSON keys that the request names, if any.\nanswer: \"status\" if it only wants to hear that the job is done, or the columns; else {\"question\": what it asks}."},{"role":"user","content":"For each CV in `cvs/`, write JSON with `name` and `city`. Who lives in Oslo?"},{"role":"assistant","content":"{\"plan\": {\"shape\": \"one output per file\", \"sources\": [\"cvs/\"], \"output\": \"{stem}.json\", \"task\": \"Give the name and city.\", \"fields\": [\"name\", \"city\"], \"answer\": {\"question\": \"Who lives in Oslo?\"}}}"},{"role":"user","content":"Describe each letter under `mail/` in ten words.\nIn `out/`, `x.txt` becomes `x.brief.txt`.\nSay when done."},{"role":"assistant","content":"{\"plan\": {\"shape\": \"one output per file\", \"sources\": [\"mail/\"], \"output\": \"{stem}.brief.txt\", \"task\": \"Describe the letter in ten words.\", \"fields\": [], \"answer\": \"status\"}}"},{"role":"user","content":"Read the reviews in `shop/` and write `out/all.md`.\nList the praise under Good and the complaints under Bad.\nAnswer with a short status."},{"role":"assistant","content":"{\"plan\": {\"shape\": \"one result from all files\", \"sources\": [\"shop/\"], \"output\": \"all.md\", \"task\": \"List the praise under Good and the complaints under Bad.\", \"answer\": \"status\"}}"},{"role":"user","content":"Make a JSON record of each form under `forms/`: `f.txt` becomes `f.txt.json`.\nPick the columns from the data.\nAnswer with the columns."},{"role":"assistant","content":"{\"plan\": {\"shape\": \"choose columns from the data\", \"sources\": [\"forms/\"], \"output\": \"{name}.json\", \"task\": \"Make a JSON record of the form.\", \"answer\": \"status\"}}"},{"role":"user","content":"Summarise `docs/`: `a.md` becomes `a.summary.md`."}],"reply":{"text":"{\"plan\":{\"shape\":\"one output per file\",\"sources\":[\"docs/\"],\"output\":\"{stem}.summary.md\",\"task\":\"Do it.\",\"fields\":[],\"answer\":\"status\"}}","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(1,'step','0',0,'{"agent":"orchestrator","in":["prompt","choices"],"out":{"choice":{"shape":"one output per file","sources":["docs/"],"output":"{stem}.summary.md","task":"Do it.","fields":[],"answer":"status"},"calls":1},"to":{},"at":1798278580.787,"s":0.0084,"cache":[["evaluation","5822ea311f38bfcbdd471df79e368b73",0,false,["new"]]]}');
INSERT INTO "records" VALUES(1,'end','',0,'{"status":"finished","s":0.0094,"pending":[]}');
INSERT INTO "records" VALUES(2,'model','0/0/0/0/0/0',0,'{"name":"scripted","digest":"ec35d3a5fb547c5bb9d602960399f5b0","at":1798278580.837,"s":0.0001,"messages":[{"role":"system","content":"Do this task for the file that you are given. Reply with the result alone.\n\nTask: Do it."},{"role":"user","content":[{"type":"text","text":"File: 0.md\n\n"},{"type":"text","text":"[text 621142398275]"}]}],"reply":{"text":"a2da7a369e99","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'step','0/0/0/0',0,'{"agent":"worker","in":["document"],"out":{"text":"a2da7a369e99","calls":1},"to":{"next_agent":"write"},"at":1798278580.818,"s":0.0208,"given":{"document":{"name":"0.md","digest":"7bc40451291a64ad0bf53941a867f374"}},"cache":[["evaluation","5b657a683c6667c14545460a49a2aad4",0,false,["new"]]],"call":"2269a9647bfd88272b42ca0dd39ea6e8"}');
INSERT INTO "records" VALUES(2,'step','0/0/0/1',0,'{"agent":"write","in":["document","text","calls"],"out":{"stands_for":1},"to":{},"at":1798278580.839,"s":0.0015,"given":{"document":{"name":"0.md","digest":"7bc40451291a64ad0bf53941a867f374"}}}');
INSERT INTO "records" VALUES(2,'model','0/0/1/0/0/0',0,'{"name":"scripted","digest":"95ba10acaf7064fb2942716a94abde79","at":1798278580.841,"s":0.0001,"messages":[{"role":"system","content":"Do this task for the file that you are given. Reply with the result alone.\n\nTask: Do it."},{"role":"user","content":[{"type":"text","text":"File: 1.md\n\n"},{"type":"text","text":"[text 52fb99d8f7d7]"}]}],"reply":{"text":"74054eb2bc13","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'step','0/0/1/0',0,'{"agent":"worker","in":["document"],"out":{"text":"74054eb2bc13","calls":1},"to":{"next_agent":"write"},"at":1798278580.836,"s":0.0056,"given":{"document":{"name":"1.md","digest":"7f8866a790925d8a52c1306ea7167857"}},"cache":[["evaluation","f5ede928175bb44c31ee5af973a0b824",0,false,["new"]]],"call":"cc51042eecdf985e998d177a2a8820e4"}');
INSERT INTO "records" VALUES(2,'model','0/0/2/0/0/0',0,'{"name":"scripted","digest":"72ac259e04e089fb5c7b326b720dfedf","at":1798278580.842,"s":0.0001,"messages":[{"role":"system","content":"Do this task for the file that you are given. Reply with the result alone.\n\nTask: Do it."},{"role":"user","content":[{"type":"text","text":"File: 2.md\n\n"},{"type":"text","text":"[text 49510b6b7c1c]"}]}],"reply":{"text":"d672b03a57ce","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'step','0/0/2/0',0,'{"agent":"worker","in":["document"],"out":{"text":"d672b03a57ce","calls":1},"to":{"next_agent":"write"},"at":1798278580.837,"s":0.0063,"given":{"document":{"name":"2.md","digest":"840e1f8dadc627c34f08b2afa5670809"}},"cache":[["evaluation","d91a78844e4ad4c228b616820b3bc103",0,false,["new"]]],"call":"37dc7e79ee805a688610f7186dbadb5c"}');
INSERT INTO "records" VALUES(2,'step','0/0/1/1',0,'{"agent":"write","in":["document","text","calls"],"out":{"stands_for":1},"to":{},"at":1798278580.843,"s":0.0012,"given":{"document":{"name":"1.md","digest":"7f8866a790925d8a52c1306ea7167857"}}}');
INSERT INTO "records" VALUES(2,'step','0/0/2/1',0,'{"agent":"write","in":["document","text","calls"],"out":{"stands_for":1},"to":{},"at":1798278580.845,"s":0.0012,"given":{"document":{"name":"2.md","digest":"840e1f8dadc627c34f08b2afa5670809"}}}');
INSERT INTO "records" VALUES(2,'step','0',0,'{"agent":"each_file","in":["documents"],"out":{"results":[{"stands_for":1},{"stands_for":1},{"stands_for":1}],"errors":[]},"to":{},"at":1798278580.817,"s":0.0303}');
INSERT INTO "records" VALUES(2,'end','',0,'{"status":"finished","s":0.0315,"pending":[]}');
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
INSERT INTO "runs" VALUES(1,'5a967d245ed0df02','flow','orchestrator','{"prompt":"Summarise `docs/`: `a.md` becomes `a.summary.md`.","choices":{"sources":["docs/"],"map":["{stem}.summary.md"],"reduce":[],"table":[]}}','finished',NULL,1.79827858078557872769e+09,1.79827858079590415952e+09,NULL,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(2,'18810021bf743c8c','flow','each_file','{"documents":[{"name":"0.md","digest":"7bc40451291a64ad0bf53941a867f374"},{"name":"1.md","digest":"7f8866a790925d8a52c1306ea7167857"},{"name":"2.md","digest":"840e1f8dadc627c34f08b2afa5670809"}]}','finished',NULL,1.79827858081527924534e+09,1.79827858084767532344e+09,NULL,NULL,NULL,NULL);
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
