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
INSERT INTO "cache" VALUES('5822a379053ef9ae3005f77eaed36bfa',0,'0','flow/orchestrator/evaluation','3f3843f236aa3d8e2b1c429eeab6604c','{"inputs":"3f3843f236aa3d8e2b1c429eeab6604c","signature":"8a079d9a3cf287bdb47bf0d31ceafdaa","instructions":"28350dc9ad23c10ea89844af9df34d2c","tools":"643d5437104296e21d906ecb15b2c96a","code":"f4fac1dd6dc629612c2679e29318d172","settings":"917ba139bf0c7a2a38f00cde57b2da87","model":"f80fc6e35d1453842b4efe897c4c7372"}','{"value":{"choice":{"shape":"one result from all files","sources":["docs/"],"output":"report.md","task":"Do it.","answer":"status"},"calls":1},"transfer":false,"delta":[]}');
INSERT INTO "cache" VALUES('d3d9d7c10b8b6f82135ee683f6b1991c',0,'0/0/0/0/0/0/0','flow/note_taker/evaluation','2269a9647bfd88272b42ca0dd39ea6e8','{"inputs":"2269a9647bfd88272b42ca0dd39ea6e8","signature":"e0c2bd546ca96bf7ee2223c9ef7e6a9a","instructions":"865b124ee6a9ae77b50a0852f626e05d","tools":"643d5437104296e21d906ecb15b2c96a","code":"28069398d6ebb58ef181c67fafbc925c","settings":"917ba139bf0c7a2a38f00cde57b2da87","model":"f80fc6e35d1453842b4efe897c4c7372","children":"87de568a2e53acb3f1532c68eb70b3ce"}','{"value":{"text":"5dc2dc8a891b","calls":1},"transfer":false,"delta":[]}');
INSERT INTO "cache" VALUES('15bedf6563b8668b73edc967aced857f',0,'0/0/0/0/0/1/0','flow/note_taker/evaluation','cc51042eecdf985e998d177a2a8820e4','{"inputs":"cc51042eecdf985e998d177a2a8820e4","signature":"e0c2bd546ca96bf7ee2223c9ef7e6a9a","instructions":"865b124ee6a9ae77b50a0852f626e05d","tools":"643d5437104296e21d906ecb15b2c96a","code":"28069398d6ebb58ef181c67fafbc925c","settings":"917ba139bf0c7a2a38f00cde57b2da87","model":"f80fc6e35d1453842b4efe897c4c7372","children":"87de568a2e53acb3f1532c68eb70b3ce"}','{"value":{"text":"3a96fc7f1424","calls":1},"transfer":false,"delta":[]}');
INSERT INTO "cache" VALUES('bf70993de540d13d170c4ef84456e2d8',0,'0/0/0/0/0/2/0','flow/note_taker/evaluation','37dc7e79ee805a688610f7186dbadb5c','{"inputs":"37dc7e79ee805a688610f7186dbadb5c","signature":"e0c2bd546ca96bf7ee2223c9ef7e6a9a","instructions":"865b124ee6a9ae77b50a0852f626e05d","tools":"643d5437104296e21d906ecb15b2c96a","code":"28069398d6ebb58ef181c67fafbc925c","settings":"917ba139bf0c7a2a38f00cde57b2da87","model":"f80fc6e35d1453842b4efe897c4c7372","children":"87de568a2e53acb3f1532c68eb70b3ce"}','{"value":{"text":"2013c5961903","calls":1},"transfer":false,"delta":[]}');
INSERT INTO "cache" VALUES('23b0fbe7a0bd951ea4143129057c442c',0,'0','flow/branch/evaluation','b65694a4e2fa0ee9b9a47d9385d7688f','{"inputs":"b65694a4e2fa0ee9b9a47d9385d7688f","signature":"c217b59ec6c46454d46eb3837a784ccf","instructions":"12ae32cb1ec02d01eda3581b127c1fee","tools":"643d5437104296e21d906ecb15b2c96a","code":"a74b7e3ce483324397d58b9ffa1d900c","settings":"917ba139bf0c7a2a38f00cde57b2da87","model":"f80fc6e35d1453842b4efe897c4c7372","children":"3d600e62e1a002789b393188e2abefbd"}','{"value":{"notes":["From 0.md:\n5dc2dc8a891b","From 1.md:\n3a96fc7f1424","From 2.md:\n2013c5961903"],"failures":{},"calls":3},"transfer":false,"delta":[]}');
INSERT INTO "cache" VALUES('2bb9e4940f21ff9ffff9585cc83f5028',0,'0','flow/conclude/evaluation','86103894882e09412e1d9a7c326c06b0','{"inputs":"86103894882e09412e1d9a7c326c06b0","signature":"249a3351a0942f0f2598073804195a37","instructions":"6db2ed103ec60800d38917fb903c86b8","tools":"643d5437104296e21d906ecb15b2c96a","code":"07367559be63ad5774049d3b8827ff00","settings":"917ba139bf0c7a2a38f00cde57b2da87","model":"f80fc6e35d1453842b4efe897c4c7372"}','{"value":{"text":"ad33cdc9e2b7","answer":"ad33cdc9e2b7","calls":1},"transfer":false,"delta":[]}');
CREATE TABLE open_batches(key TEXT PRIMARY KEY, batch TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE records(
            run INTEGER NOT NULL,
            kind TEXT NOT NULL,
            address TEXT NOT NULL,
            copied INTEGER NOT NULL DEFAULT 0,
            body TEXT NOT NULL
        );
INSERT INTO "records" VALUES(1,'model','0/0/0',0,'{"name":"scripted","digest":"d9f6ce8c9fa9e3f2b1d98a583f596530","at":1798278580.87,"s":0.0001,"messages":[{"role":"system","content":"Plan a job over folders of files. Reply with JSON.\ntask: all that the request says about the content, in its words, without folders and file names.\nfields: the JSON keys that the request names, if any.\nanswer: \"status\" if it only wants to hear that the job is done, or the columns; else {\"question\": what it asks}."},{"role":"user","content":"For each CV in `cvs/`, write JSON with `name` and `city`. Who lives in Oslo?"},{"role":"assistant","content":"{\"plan\": {\"shape\": \"one output per file\", \"sources\": [\"cvs/\"], \"output\": \"{stem}.json\", \"task\": \"Give the name and city.\", \"fields\": [\"name\", \"city\"], \"answer\": {\"question\": \"Who lives in Oslo?\"}}}"},{"role":"user","content":"Describe each letter under `mail/` in ten words.\nIn `out/`, `x.txt` becomes `x.brief.txt`.\nSay when done."},{"role":"assistant","content":"{\"plan\": {\"shape\": \"one output per file\", \"sources\": [\"mail/\"], \"output\": \"{stem}.brief.txt\", \"task\": \"Describe the letter in ten words.\", \"fields\": [], \"answer\": \"status\"}}"},{"role":"user","content":"Read the reviews in `shop/` and write `out/all.md`.\nList the praise under Good and the complaints under Bad.\nAnswer with a short status."},{"role":"assistant","content":"{\"plan\": {\"shape\": \"one result from all files\", \"sources\": [\"shop/\"], \"output\": \"all.md\", \"task\": \"List the praise under Good and the complaints under Bad.\", \"answer\": \"status\"}}"},{"role":"user","content":"Make a JSON record of each form under `forms/`: `f.txt` becomes `f.txt.json`.\nPick the columns from the data.\nAnswer with the columns."},{"role":"assistant","content":"{\"plan\": {\"shape\": \"choose columns from the data\", \"sources\": [\"forms/\"], \"output\": \"{name}.json\", \"task\": \"Make a JSON record of the form.\", \"answer\": \"status\"}}"},{"role":"user","content":"Sum `docs/` up in `out/report.md`."}],"reply":{"text":"{\"plan\":{\"shape\":\"one result from all files\",\"sources\":[\"docs/\"],\"output\":\"report.md\",\"task\":\"Do it.\",\"fields\":[],\"answer\":\"status\"}}","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(1,'step','0',0,'{"agent":"orchestrator","in":["prompt","choices"],"out":{"choice":{"shape":"one result from all files","sources":["docs/"],"output":"report.md","task":"Do it.","answer":"status"},"calls":1},"to":{},"at":1798278580.864,"s":0.0075,"cache":[["evaluation","5822a379053ef9ae3005f77eaed36bfa",0,false,["new"]]]}');
INSERT INTO "records" VALUES(1,'end','',0,'{"status":"finished","s":0.0084,"pending":[]}');
INSERT INTO "records" VALUES(2,'model','0/0/0/0/0/0/0/0/0',0,'{"name":"scripted","digest":"201d274193f1ff5de0fdbb6087f3c2e9","at":1798278581.001,"s":0.0001,"messages":[{"role":"system","content":"Take brief notes on the file that you are given. Note only what it says, and only what this task needs. Reply with the notes alone.\n\nTask: Do it."},{"role":"user","content":[{"type":"text","text":"File: 0.md\n\n"},{"type":"text","text":"[text 621142398275]"}]}],"reply":{"text":"5dc2dc8a891b","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'step','0/0/0/0/0/0/0',0,'{"agent":"note_taker","in":["document"],"out":{"text":"5dc2dc8a891b","calls":1},"to":{},"at":1798278580.983,"s":0.0207,"given":{"document":{"name":"0.md","digest":"7bc40451291a64ad0bf53941a867f374"}},"cache":[["evaluation","d3d9d7c10b8b6f82135ee683f6b1991c",0,false,["new"]]],"call":"2269a9647bfd88272b42ca0dd39ea6e8"}');
INSERT INTO "records" VALUES(2,'model','0/0/0/0/0/1/0/0/0',0,'{"name":"scripted","digest":"e329a33e780195b2684e10bd56d67d50","at":1798278581.004,"s":0.0001,"messages":[{"role":"system","content":"Take brief notes on the file that you are given. Note only what it says, and only what this task needs. Reply with the notes alone.\n\nTask: Do it."},{"role":"user","content":[{"type":"text","text":"File: 1.md\n\n"},{"type":"text","text":"[text 52fb99d8f7d7]"}]}],"reply":{"text":"3a96fc7f1424","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'step','0/0/0/0/0/1/0',0,'{"agent":"note_taker","in":["document"],"out":{"text":"3a96fc7f1424","calls":1},"to":{},"at":1798278580.999,"s":0.0061,"given":{"document":{"name":"1.md","digest":"7f8866a790925d8a52c1306ea7167857"}},"cache":[["evaluation","15bedf6563b8668b73edc967aced857f",0,false,["new"]]],"call":"cc51042eecdf985e998d177a2a8820e4"}');
INSERT INTO "records" VALUES(2,'model','0/0/0/0/0/2/0/0/0',0,'{"name":"scripted","digest":"1c5348afddd814c2927e86e8ae3f79a9","at":1798278581.006,"s":0.0001,"messages":[{"role":"system","content":"Take brief notes on the file that you are given. Note only what it says, and only what this task needs. Reply with the notes alone.\n\nTask: Do it."},{"role":"user","content":[{"type":"text","text":"File: 2.md\n\n"},{"type":"text","text":"[text 49510b6b7c1c]"}]}],"reply":{"text":"2013c5961903","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'step','0/0/0/0/0/2/0',0,'{"agent":"note_taker","in":["document"],"out":{"text":"2013c5961903","calls":1},"to":{},"at":1798278581.0,"s":0.0072,"given":{"document":{"name":"2.md","digest":"840e1f8dadc627c34f08b2afa5670809"}},"cache":[["evaluation","bf70993de540d13d170c4ef84456e2d8",0,false,["new"]]],"call":"37dc7e79ee805a688610f7186dbadb5c"}');
INSERT INTO "records" VALUES(2,'step','0/0/0/0',0,'{"agent":"notes_on_each","in":["documents"],"out":{"results":[{"text":"5dc2dc8a891b","calls":1},{"text":"3a96fc7f1424","calls":1},{"text":"2013c5961903","calls":1}],"errors":[]},"to":{},"at":1798278580.982,"s":0.0259,"given":{"documents":[{"name":"0.md","digest":"7bc40451291a64ad0bf53941a867f374"},{"name":"1.md","digest":"7f8866a790925d8a52c1306ea7167857"},{"name":"2.md","digest":"840e1f8dadc627c34f08b2afa5670809"}]},"call":"5b04cd0ffe9d82b659ccee31bbf4822d"}');
INSERT INTO "records" VALUES(2,'step','0',0,'{"agent":"branch","in":["node"],"out":{"notes":["From 0.md:\n5dc2dc8a891b","From 1.md:\n3a96fc7f1424","From 2.md:\n2013c5961903"],"failures":{},"calls":3},"to":{},"at":1798278580.893,"s":0.1172,"cache":[["evaluation","23b0fbe7a0bd951ea4143129057c442c",0,false,["new"]]]}');
INSERT INTO "records" VALUES(2,'end','',0,'{"status":"finished","s":0.1191,"pending":[]}');
INSERT INTO "records" VALUES(3,'model','0/0/0',0,'{"name":"scripted","digest":"a07360de30dc8f32988e1f44153ad84b","at":1798278581.019,"s":0.0001,"messages":[{"role":"system","content":"Do this task from the notes that you are given, which cover all the files. Reply with the result alone.\n\nTask: Do it."},{"role":"user","content":"From 0.md:\n5dc2dc8a891b\n\nFrom 1.md:\n3a96fc7f1424\n\nFrom 2.md:\n2013c5961903"}],"reply":{"text":"ad33cdc9e2b7","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(3,'step','0',0,'{"agent":"conclude","in":["notes"],"out":{"text":"ad33cdc9e2b7","answer":"ad33cdc9e2b7","calls":1},"to":{},"at":1798278581.016,"s":0.0044,"cache":[["evaluation","2bb9e4940f21ff9ffff9585cc83f5028",0,false,["new"]]]}');
INSERT INTO "records" VALUES(3,'end','',0,'{"status":"finished","s":0.0058,"pending":[]}');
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
INSERT INTO "runs" VALUES(1,'e2880aff36cfcfd3','flow','orchestrator','{"prompt":"Sum `docs/` up in `out/report.md`.","choices":{"sources":["docs/"],"map":["{stem}.md","{stem}.json"],"reduce":["report.md"],"table":["{stem}.json"]}}','finished',NULL,1.79827858086328124997e+09,1.7982785808723809719e+09,NULL,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(2,'6a3afec0935df80c','flow','branch','{"node":"bca34e3e16f3812d8442148cd92e79bf"}','finished',NULL,1.79827858089027523991e+09,1.79827858101042723651e+09,NULL,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(3,'a2e1047b6b9087ab','flow','conclude','{"notes":["From 0.md:\n5dc2dc8a891b","From 1.md:\n3a96fc7f1424","From 2.md:\n2013c5961903"]}','finished',NULL,1.79827858101430130004e+09,1.79827858102098441126e+09,NULL,NULL,NULL,NULL);
CREATE TABLE turns(number INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT NOT NULL, body TEXT NOT NULL);
CREATE INDEX runs_by_session ON runs(session, status) WHERE session IS NOT NULL;
CREATE INDEX turns_by_session ON turns(session);
CREATE INDEX runs_by_batch ON runs(batch) WHERE batch IS NOT NULL;
CREATE INDEX records_by_run ON records(run);
CREATE INDEX cache_by_maker ON cache(maker);
CREATE INDEX cache_by_inputs ON cache(maker, inputs);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',3);
COMMIT;
PRAGMA application_id = 1179403083;
PRAGMA user_version = 1;
