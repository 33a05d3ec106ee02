-- A journal as format 1 writes it, from support/ledger.py. Never edit it: it stands for users' files.
PRAGMA application_id = 1179403083;
PRAGMA user_version = 1;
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
INSERT INTO "records" VALUES(1,'step','0',0,'{"agent":"plan","in":["round","previous_items"],"out":{"topic":"t2056901063"},"to":{"next_agent":"plan","add_input_fields":"\"previous_items\" | the items so far"},"at":1798191070.082,"s":0.0068,"delta":[["set","previous_items",[]],["append","previous_items","t2056901063"],["set","flock.rounds.topics.plan",1]]}');
INSERT INTO "records" VALUES(1,'step','1',0,'{"agent":"plan","in":["round","previous_items"],"out":{"topic":"t1210449471"},"to":{"next_agent":"plan","add_input_fields":"\"previous_items\" | the items so far"},"at":1798191070.089,"s":0.0015,"delta":[["append","previous_items","t1210449471"],["set","flock.rounds.topics.plan",2]]}');
INSERT INTO "records" VALUES(1,'step','2',0,'{"agent":"plan","in":["round","previous_items"],"out":{"topic":"t1175109495","topics":["t2056901063","t1210449471","t1175109495"]},"to":{"next_agent":"all"},"at":1798191070.091,"s":0.0009,"delta":[["append","previous_items","t1175109495"],["delete","flock.rounds.topics.plan",null],["delete","previous_items",null]]}');
INSERT INTO "records" VALUES(1,'step','3',0,'{"agent":"all","in":["topics"],"out":{"totals":[{"total":2425},{"total":2066},{"total":2271}]},"to":{"next_agent":"close"},"at":1798191070.093,"s":0.0288}');
INSERT INTO "records" VALUES(1,'step','4',0,'{"agent":"close","in":["round","totals"],"out":{"round":1},"to":{"next_agent":"plan","reasoning":"This must hold, and does not: round == 2.","add_values":{"flock.assertion_feedback":"This must hold, and does not: round == 2."}},"at":1798191070.122,"s":0.0019,"delta":[["append","sums",{"$":"Decimal","v":"67.62"}]]}');
INSERT INTO "records" VALUES(1,'step','5',0,'{"agent":"plan","in":["round","previous_items"],"out":{"topic":"t3742515657"},"to":{"next_agent":"plan","add_input_fields":"\"previous_items\" | the items so far"},"at":1798191070.125,"s":0.0008,"delta":[["set","previous_items",[]],["append","previous_items","t3742515657"],["set","flock.rounds.topics.plan",1]]}');
INSERT INTO "records" VALUES(1,'step','6',0,'{"agent":"plan","in":["round","previous_items"],"out":{"topic":"t837092947"},"to":{"next_agent":"plan","add_input_fields":"\"previous_items\" | the items so far"},"at":1798191070.126,"s":0.0007,"delta":[["append","previous_items","t837092947"],["set","flock.rounds.topics.plan",2]]}');
INSERT INTO "records" VALUES(1,'step','7',0,'{"agent":"plan","in":["round","previous_items"],"out":{"topic":"t1376447534","topics":["t3742515657","t837092947","t1376447534"]},"to":{"next_agent":"all"},"at":1798191070.127,"s":0.0007,"delta":[["append","previous_items","t1376447534"],["delete","flock.rounds.topics.plan",null],["delete","previous_items",null]]}');
INSERT INTO "records" VALUES(1,'step','8',0,'{"agent":"all","in":["topics"],"out":{"totals":[{"total":1323},{"total":1960},{"total":1196}]},"to":{"next_agent":"close"},"at":1798191070.128,"s":0.0217}');
INSERT INTO "records" VALUES(1,'step','9',0,'{"agent":"close","in":["round","totals"],"out":{"round":2},"to":{},"at":1798191070.15,"s":0.0007,"delta":[["append","sums",{"$":"Decimal","v":"44.79"}]]}');
INSERT INTO "records" VALUES(1,'end','',0,'{"status":"finished","s":0.0706,"pending":[]}');
INSERT INTO "records" VALUES(2,'model','0/0',0,'{"name":"scripted","digest":"f3730a12fca2d04b76b27e7ea0d59417","at":1798191070.154,"s":0.0001,"messages":[{"role":"system","content":"Answer with a JSON object that has these fields:\n- topic (str)"},{"role":"user","content":"round: 0\n\nprevious_items: []"}],"reply":{"text":"{\"topic\":\"t2056901063\"}","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'step','0',0,'{"agent":"plan","in":["round","previous_items"],"out":{"topic":"t2056901063"},"to":{"next_agent":"plan","add_input_fields":"\"previous_items\" | the items so far"},"at":1798191070.154,"s":0.0007,"delta":[["set","previous_items",[]],["append","previous_items","t2056901063"],["set","flock.rounds.topics.plan",1]]}');
INSERT INTO "records" VALUES(2,'model','1/0',0,'{"name":"scripted","digest":"6b926342a90b2bbdaf5b99f5db7b1497","at":1798191070.155,"s":0.0,"messages":[{"role":"system","content":"Answer with a JSON object that has these fields:\n- topic (str)"},{"role":"user","content":"round: 0\n\nprevious_items: [\"t2056901063\"]"}],"reply":{"text":"{\"topic\":\"t1210449471\"}","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'step','1',0,'{"agent":"plan","in":["round","previous_items"],"out":{"topic":"t1210449471"},"to":{"next_agent":"plan","add_input_fields":"\"previous_items\" | the items so far"},"at":1798191070.155,"s":0.0007,"delta":[["append","previous_items","t1210449471"],["set","flock.rounds.topics.plan",2]]}');
INSERT INTO "records" VALUES(2,'model','2/0',0,'{"name":"scripted","digest":"35b7e7f3f20ee9401177b35c2a747790","at":1798191070.156,"s":0.0,"messages":[{"role":"system","content":"Answer with a JSON object that has these fields:\n- topic (str)"},{"role":"user","content":"round: 0\n\nprevious_items: [\"t2056901063\",\"t1210449471\"]"}],"reply":{"text":"{\"topic\":\"t1175109495\"}","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'step','2',0,'{"agent":"plan","in":["round","previous_items"],"out":{"topic":"t1175109495","topics":["t2056901063","t1210449471","t1175109495"]},"to":{"next_agent":"all"},"at":1798191070.156,"s":0.0007,"delta":[["append","previous_items","t1175109495"],["delete","flock.rounds.topics.plan",null],["delete","previous_items",null]]}');
INSERT INTO "records" VALUES(2,'model','3/0/0/0/0',0,'{"name":"scripted","digest":"ce511d94416304bb7b50bb0deb063fcb","at":1798191070.16,"s":0.0001,"messages":[{"role":"system","content":"Call the tools that you need first.\n\nAnswer with a JSON object that has these fields:\n- total (int)"},{"role":"user","content":"topic: t2056901063"}],"reply":{"tool_calls":[["call_73ed969a","pay","{\"cents\":701}"],["call_3d8cf72d","look","{\"cents\":971}"]],"model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'mark','3/0/0/0/1/0!0',0,'{"name":"pay","digest":"a0fe0da8bca20212d573f4182d0bb240","at":0.0,"s":0.0,"request":{"cents":701},"result":null,"delta":[]}');
INSERT INTO "records" VALUES(2,'model','3/0/1/0/0',0,'{"name":"scripted","digest":"0b78ecd39fc63422b72f42b5098b1625","at":1798191070.161,"s":0.0012,"messages":[{"role":"system","content":"Call the tools that you need first.\n\nAnswer with a JSON object that has these fields:\n- total (int)"},{"role":"user","content":"topic: t1210449471"}],"reply":{"tool_calls":[["call_eb275839","pay","{\"cents\":598}"],["call_e0477837","look","{\"cents\":865}"]],"model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'tool','3/0/0/0/1/0',0,'{"name":"pay","digest":"a0fe0da8bca20212d573f4182d0bb240","at":1798191070.161,"s":0.002,"request":{"cents":701},"result":"701","delta":[["append","paid",701]]}');
INSERT INTO "records" VALUES(2,'mark','3/0/1/0/1/0!0',0,'{"name":"pay","digest":"844c5b5719949922de0ee41869f2d7b0","at":0.0,"s":0.0,"request":{"cents":598},"result":null,"delta":[]}');
INSERT INTO "records" VALUES(2,'tool','3/0/0/0/1/1',0,'{"name":"look","digest":"166ef34b9b44ac72f6fcda2de779c142","at":1798191070.161,"s":0.0028,"request":{"cents":971},"result":"972","delta":[]}');
INSERT INTO "records" VALUES(2,'tool','3/0/1/0/1/0',0,'{"name":"pay","digest":"844c5b5719949922de0ee41869f2d7b0","at":1798191070.163,"s":0.0016,"request":{"cents":598},"result":"598","delta":[["append","paid",598]]}');
INSERT INTO "records" VALUES(2,'tool','3/0/1/0/1/1',0,'{"name":"look","digest":"43de809ecae6dd9a59128e1cb0da46e8","at":1798191070.164,"s":0.0016,"request":{"cents":865},"result":"866","delta":[]}');
INSERT INTO "records" VALUES(2,'model','3/0/0/0/2',0,'{"name":"scripted","digest":"71706f3afaaea8566bfc68f4ef4b92a5","at":1798191070.166,"s":0.0001,"messages":[{"role":"system","content":"Call the tools that you need first.\n\nAnswer with a JSON object that has these fields:\n- total (int)"},{"role":"user","content":"topic: t2056901063"},{"role":"assistant","content":null,"tool_calls":[{"id":"call_73ed969a","type":"function","function":{"name":"pay","arguments":"{\"cents\": 701}"}},{"id":"call_3d8cf72d","type":"function","function":{"name":"look","arguments":"{\"cents\": 971}"}}]},{"role":"tool","tool_call_id":"call_73ed969a","content":"701"},{"role":"tool","tool_call_id":"call_3d8cf72d","content":"972"}],"reply":{"tool_calls":[["call_f437ab12","pay","{\"cents\":61}"],["call_8c2c1fe3","look","{\"cents\":690}"]],"model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'mark','3/0/0/0/3/0!0',0,'{"name":"pay","digest":"f2b888bb05165a6602d07233338d7118","at":0.0,"s":0.0,"request":{"cents":61},"result":null,"delta":[]}');
INSERT INTO "records" VALUES(2,'tool','3/0/0/0/3/0',0,'{"name":"pay","digest":"f2b888bb05165a6602d07233338d7118","at":1798191070.167,"s":0.001,"request":{"cents":61},"result":"61","delta":[["append","paid",61]]}');
INSERT INTO "records" VALUES(2,'tool','3/0/0/0/3/1',0,'{"name":"look","digest":"6be4f2692c23e3e83fc28fcfb71f258b","at":1798191070.167,"s":0.001,"request":{"cents":690},"result":"691","delta":[]}');
INSERT INTO "records" VALUES(2,'end','',0,'{"status":"failed","s":0.0157,"pending":[],"error":"LimitError: In ''all'', item 1 of ''topics'': The run reached max_calls=6. Raise it with Limits(max_calls=...).","retry":false}');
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
INSERT INTO "runs" VALUES(1,'ended','flock','plan','{"round":0}','finished',NULL,1.79819107008002686503e+09,1.79819107015168070792e+09,NULL,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(2,'stopped','flock','plan','{"round":0}','failed',NULL,1.79819107015333223345e+09,1.79819107016917371748e+09,NULL,NULL,NULL,NULL);
CREATE TABLE turns(number INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT NOT NULL, body TEXT NOT NULL);
CREATE INDEX runs_by_session ON runs(session) WHERE session IS NOT NULL;
CREATE INDEX turns_by_session ON turns(session);
CREATE INDEX runs_by_batch ON runs(batch) WHERE batch IS NOT NULL;
CREATE INDEX records_by_run ON records(run);
CREATE INDEX cache_by_maker ON cache(maker);
CREATE INDEX cache_by_inputs ON cache(maker, inputs);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',2);
COMMIT;
