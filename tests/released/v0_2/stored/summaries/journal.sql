BEGIN TRANSACTION;
CREATE TABLE blobs(digest TEXT PRIMARY KEY, data BLOB NOT NULL);
INSERT INTO "blobs" VALUES('83b9ca67bb1b4ca9b1a28844c11d59d10dfb4fe0',X'5B7B22726F6C65223A2273797374656D222C22636F6E74656E74223A22506C616E2061206A6F62206F76657220666F6C64657273206F662066696C65732E205265706C792077697468204A534F4E2E5C6E7461736B3A20616C6C207468617420746865207265717565737420736179732061626F75742074686520636F6E74656E742C20696E2069747320776F7264732C20776974686F757420666F6C6465727320616E642066696C65206E616D65732E5C6E6669656C64733A20746865204A534F4E206B6579732074686174207468652072657175657374206E616D65732C20696620616E792E5C6E616E737765723A205C227374617475735C22206966206974206F6E6C792077616E747320746F2068656172207468617420746865206A6F6220697320646F6E652C206F722074686520636F6C756D6E733B20656C7365207B5C227175657374696F6E5C223A20776861742069742061736B737D2E5C6E73686170653A205C226F6E65206F7574707574207065722066696C655C2220696620656163682066696C65206765747320697473206F776E20726573756C743B205C226F6E6520726573756C742066726F6D20616C6C2066696C65735C2220666F72206F6E65207265706F72742C206F72206F6E6C792061207175657374696F6E3B205C2263686F6F736520636F6C756D6E732066726F6D2074686520646174615C222069662069742077616E7473204A534F4E20616E64206E616D6573206E6F206B6579732E5C6E6F75747075743A2061202E6A736F6E206E616D65206F6E6C792069662074686520726571756573742061736B7320666F72204A534F4E206F72206E616D6573206B6579732E227D5D');
INSERT INTO "blobs" VALUES('cf6fc5e1746432a9502a0c9f4779709d529bd2e7',X'5B7B22726F6C65223A2275736572222C22636F6E74656E74223A22466F72206561636820435620696E20606376732F602C207772697465204A534F4E207769746820606E616D656020616E64206063697479602E2057686F206C6976657320696E204F736C6F3F227D2C7B22726F6C65223A22617373697374616E74222C22636F6E74656E74223A227B5C22706C616E5C223A207B5C2273686170655C223A205C226F6E65206F7574707574207065722066696C655C222C205C22736F75726365735C223A205B5C226376732F5C225D2C205C226F75747075745C223A205C227B7374656D7D2E6A736F6E5C222C205C227461736B5C223A205C224769766520746865206E616D6520616E6420636974792E5C222C205C226669656C64735C223A205B5C226E616D655C222C205C22636974795C225D2C205C22616E737765725C223A207B5C227175657374696F6E5C223A205C2257686F206C6976657320696E204F736C6F3F5C227D7D7D227D2C7B22726F6C65223A2275736572222C22636F6E74656E74223A2244657363726962652065616368206C657474657220756E64657220606D61696C2F6020696E2074656E20776F7264732E5C6E496E20606F75742F602C2060782E74787460206265636F6D65732060782E62726965662E747874602E5C6E536179207768656E20646F6E652E227D2C7B22726F6C65223A22617373697374616E74222C22636F6E74656E74223A227B5C22706C616E5C223A207B5C2273686170655C223A205C226F6E65206F7574707574207065722066696C655C222C205C22736F75726365735C223A205B5C226D61696C2F5C225D2C205C226F75747075745C223A205C227B7374656D7D2E62726965662E7478745C222C205C227461736B5C223A205C22446573637269626520746865206C657474657220696E2074656E20776F7264732E5C222C205C226669656C64735C223A205B5D2C205C22616E737765725C223A205C227374617475735C227D7D227D2C7B22726F6C65223A2275736572222C22636F6E74656E74223A225265616420746865207265766965777320696E206073686F702F6020616E6420777269746520606F75742F616C6C2E6D64602E5C6E4C697374207468652070726169736520756E64657220476F6F6420616E642074686520636F6D706C61696E747320756E646572204261642E5C6E416E73776572207769746820612073686F7274207374617475732E227D2C7B22726F6C65223A22617373697374616E74222C22636F6E74656E74223A227B5C22706C616E5C223A207B5C2273686170655C223A205C226F6E6520726573756C742066726F6D20616C6C2066696C65735C222C205C22736F75726365735C223A205B5C2273686F702F5C225D2C205C226F75747075745C223A205C22616C6C2E6D645C222C205C227461736B5C223A205C224C697374207468652070726169736520756E64657220476F6F6420616E642074686520636F6D706C61696E747320756E646572204261642E5C222C205C22616E737765725C223A205C227374617475735C227D7D227D5D');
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
INSERT INTO "cache" VALUES('3983ff2034dfc0d9fe45cb6b46abfc21',0,'0','flow/orchestrator/evaluation','f396ab7fdbe428183513d59dbed97029','{"inputs":"f396ab7fdbe428183513d59dbed97029","instructions":"28350dc9ad23c10ea89844af9df34d2c","code":"6b86b273ff34fce19d6b804eff5a3f57","settings":"74234e98afe7498fb5daf1f36ac2d78a","model":"f80fc6e35d1453842b4efe897c4c7372"}','{"value":{"choice":{"shape":"one output per file","sources":["docs/"],"output":"{stem}.summary.md","task":"Do it.","fields":[],"answer":"status"},"calls":1},"delta":[]}','',NULL);
INSERT INTO "cache" VALUES('d39e9ed7a17a0667fd5d3a35068f2676',0,'0/0/0/0','flow/worker/evaluation','2269a9647bfd88272b42ca0dd39ea6e8','{"inputs":"2269a9647bfd88272b42ca0dd39ea6e8","instructions":"2aa7988ff29167f40ed396d9003813d0","code":"6b86b273ff34fce19d6b804eff5a3f57","reading":"74ace57888884262c4f8d05198b97dc4","settings":"74234e98afe7498fb5daf1f36ac2d78a","model":"f80fc6e35d1453842b4efe897c4c7372"}','{"value":{"text":"a2da7a369e99","calls":1},"delta":[]}','',NULL);
INSERT INTO "cache" VALUES('c46de6b54120f12349419846bfe31102',0,'0/0/1/0','flow/worker/evaluation','cc51042eecdf985e998d177a2a8820e4','{"inputs":"cc51042eecdf985e998d177a2a8820e4","instructions":"2aa7988ff29167f40ed396d9003813d0","code":"6b86b273ff34fce19d6b804eff5a3f57","reading":"74ace57888884262c4f8d05198b97dc4","settings":"74234e98afe7498fb5daf1f36ac2d78a","model":"f80fc6e35d1453842b4efe897c4c7372"}','{"value":{"text":"74054eb2bc13","calls":1},"delta":[]}','',NULL);
INSERT INTO "cache" VALUES('8db3b2b18d710be823cb50165aa524e0',0,'0/0/2/0','flow/worker/evaluation','37dc7e79ee805a688610f7186dbadb5c','{"inputs":"37dc7e79ee805a688610f7186dbadb5c","instructions":"2aa7988ff29167f40ed396d9003813d0","code":"6b86b273ff34fce19d6b804eff5a3f57","reading":"74ace57888884262c4f8d05198b97dc4","settings":"74234e98afe7498fb5daf1f36ac2d78a","model":"f80fc6e35d1453842b4efe897c4c7372"}','{"value":{"text":"d672b03a57ce","calls":1},"delta":[]}','',NULL);
CREATE TABLE open_batches(key TEXT PRIMARY KEY, batch TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE records(
            run INTEGER NOT NULL,
            kind TEXT NOT NULL,
            address TEXT NOT NULL,
            copied INTEGER NOT NULL DEFAULT 0,
            body TEXT NOT NULL
        );
INSERT INTO "records" VALUES(1,'model','0/0/0',0,'{"name":"scripted","key":"446d25ceaa250042fcf3f869dc3deae9","at":1798743460.28,"s":0.0001,"digest":"57d8ddcc42b76656019b229e3f93b74f","messages":{"$":"joined","v":[{"$":"json","blob":"83b9ca67bb1b4ca9b1a28844c11d59d10dfb4fe0"},{"$":"chain","after":{"$":"json","blob":"cf6fc5e1746432a9502a0c9f4779709d529bd2e7"},"v":[{"role":"user","content":"Make a JSON record of each form under `forms/`: `f.txt` becomes `f.txt.json`.\nPick the columns from the data.\nAnswer with the columns."},{"role":"assistant","content":"{\"plan\": {\"shape\": \"choose columns from the data\", \"sources\": [\"forms/\"], \"output\": \"{name}.json\", \"task\": \"Make a JSON record of the form.\", \"answer\": \"status\"}}"},{"role":"user","content":"Summarise `docs/`: `a.md` becomes `a.summary.md`."}]}]},"reply":{"text":"{\"plan\":{\"shape\":\"one output per file\",\"sources\":[\"docs/\"],\"output\":\"{stem}.summary.md\",\"task\":\"Do it.\",\"fields\":[],\"answer\":\"status\"}}","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(1,'step','0',0,'{"agent":"orchestrator","in":["prompt","choices"],"out":{"choice":{"shape":"one output per file","sources":["docs/"],"output":"{stem}.summary.md","task":"Do it.","fields":[],"answer":"status"},"calls":1},"to":{},"at":1798743460.269,"s":0.0156,"cache":[["evaluation","3983ff2034dfc0d9fe45cb6b46abfc21",0,false,["new"]]]}');
INSERT INTO "records" VALUES(1,'end','',0,'{"status":"finished","s":0.0169,"pending":[]}');
INSERT INTO "records" VALUES(2,'model','0/0/0/0/0/0',0,'{"name":"scripted","key":"fc71201fca346b11c40f97bf0ce2baef","at":1798743460.48,"s":0.0001,"digest":"4cf1e97720c3d5fc6e0dfd85fb81e94c","messages":{"$":"joined","v":[[{"role":"system","content":"Do this task for the file that you are given. Reply with the result alone.\n\nTask: Do it."}],[{"role":"user","content":[{"type":"text","text":"File: 0.md\n\n"},{"type":"text","text":"[text 621142398275]"}]}]]},"reply":{"text":"a2da7a369e99","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'model','0/0/1/0/0/0',0,'{"name":"scripted","key":"3ae2585dcf0eb269f82679e467fa00ce","at":1798743460.48,"s":0.0001,"digest":"c7560b61cefe336bab2394d33c0d2a08","messages":{"$":"joined","v":[[{"role":"system","content":"Do this task for the file that you are given. Reply with the result alone.\n\nTask: Do it."}],[{"role":"user","content":[{"type":"text","text":"File: 1.md\n\n"},{"type":"text","text":"[text 52fb99d8f7d7]"}]}]]},"reply":{"text":"74054eb2bc13","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'model','0/0/2/0/0/0',0,'{"name":"scripted","key":"53ee1da3c24ab8661a517ee8d6b3c2c1","at":1798743460.481,"s":0.0,"digest":"097db9aa7b9146446bae0f56383da361","messages":{"$":"joined","v":[[{"role":"system","content":"Do this task for the file that you are given. Reply with the result alone.\n\nTask: Do it."}],[{"role":"user","content":[{"type":"text","text":"File: 2.md\n\n"},{"type":"text","text":"[text 49510b6b7c1c]"}]}]]},"reply":{"text":"d672b03a57ce","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'step','0/0/0/0',0,'{"agent":"worker","in":["document"],"out":{"text":"a2da7a369e99","calls":1},"to":{"next_agent":"write"},"at":1798743460.477,"s":0.0055,"given":{"document":{"name":"0.md","digest":"7bc40451291a64ad0bf53941a867f374"}},"cache":[["evaluation","d39e9ed7a17a0667fd5d3a35068f2676",0,false,["new"]]],"call":"2269a9647bfd88272b42ca0dd39ea6e8"}');
INSERT INTO "records" VALUES(2,'step','0/0/1/0',0,'{"agent":"worker","in":["document"],"out":{"text":"74054eb2bc13","calls":1},"to":{"next_agent":"write"},"at":1798743460.479,"s":0.0044,"given":{"document":{"name":"1.md","digest":"7f8866a790925d8a52c1306ea7167857"}},"cache":[["evaluation","c46de6b54120f12349419846bfe31102",0,false,["new"]]],"call":"cc51042eecdf985e998d177a2a8820e4"}');
INSERT INTO "records" VALUES(2,'step','0/0/2/0',0,'{"agent":"worker","in":["document"],"out":{"text":"d672b03a57ce","calls":1},"to":{"next_agent":"write"},"at":1798743460.479,"s":0.0037,"given":{"document":{"name":"2.md","digest":"840e1f8dadc627c34f08b2afa5670809"}},"cache":[["evaluation","8db3b2b18d710be823cb50165aa524e0",0,false,["new"]]],"call":"37dc7e79ee805a688610f7186dbadb5c"}');
INSERT INTO "records" VALUES(2,'step','0/0/0/1',0,'{"agent":"write","in":["document","text","calls"],"out":{"stands_for":1},"to":{},"at":1798743460.484,"s":0.0026,"given":{"document":{"name":"0.md","digest":"7bc40451291a64ad0bf53941a867f374"}}}');
INSERT INTO "records" VALUES(2,'step','0/0/1/1',0,'{"agent":"write","in":["document","text","calls"],"out":{"stands_for":1},"to":{},"at":1798743460.486,"s":0.0017,"given":{"document":{"name":"1.md","digest":"7f8866a790925d8a52c1306ea7167857"}}}');
INSERT INTO "records" VALUES(2,'step','0/0/2/1',0,'{"agent":"write","in":["document","text","calls"],"out":{"stands_for":1},"to":{},"at":1798743460.488,"s":0.0016,"given":{"document":{"name":"2.md","digest":"840e1f8dadc627c34f08b2afa5670809"}}}');
INSERT INTO "records" VALUES(2,'step','0',0,'{"agent":"each_file","in":["documents"],"out":{"results":[{"stands_for":1},{"stands_for":1},{"stands_for":1}],"errors":[]},"to":{},"at":1798743460.476,"s":0.0148}');
INSERT INTO "records" VALUES(2,'end','',0,'{"status":"finished","s":0.0157,"pending":[]}');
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
INSERT INTO "runs" VALUES(1,'0bab8e097289a525','flow','orchestrator','{"prompt":"Summarise `docs/`: `a.md` becomes `a.summary.md`.","choices":{"sources":["docs/"],"map":["{stem}.summary.md"],"reduce":[],"table":[]}}','finished',NULL,1.79874346026205945018e+09,1.79874346028562021254e+09,NULL,NULL,NULL,NULL,'',0,NULL,2,'c24916619d49',NULL,NULL,1,1,10,5,0,0.0,1.69055449999859774834e-02);
INSERT INTO "runs" VALUES(2,'d3335c1f67435b8b','flow','each_file','{"documents":[{"name":"0.md","digest":"7bc40451291a64ad0bf53941a867f374"},{"name":"1.md","digest":"7f8866a790925d8a52c1306ea7167857"},{"name":"2.md","digest":"840e1f8dadc627c34f08b2afa5670809"}]}','finished',NULL,1.79874346047368907923e+09,1.79874346049187231063e+09,NULL,NULL,NULL,NULL,'',0,NULL,2,'09ae943ba885',NULL,NULL,1,3,30,15,0,0.0,1.56773219999877255759e-02);
CREATE TABLE state(number INTEGER PRIMARY KEY AUTOINCREMENT, space TEXT NOT NULL, key TEXT NOT NULL, owner TEXT NOT NULL, value TEXT NOT NULL, UNIQUE(space, key));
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
INSERT INTO "sqlite_sequence" VALUES('runs',2);
COMMIT;
PRAGMA application_id = 1179403083;
PRAGMA user_version = 2;
