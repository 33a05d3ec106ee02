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
INSERT INTO "records" VALUES(1,'step','0',0,'{"agent":"plan","in":["round","previous_items"],"out":{"topic":"t2056901063"},"to":{"next_agent":"plan","add_input_fields":"\"previous_items\" | the items so far"},"at":1798193335.397,"s":0.0193,"delta":[["set","previous_items",[]],["append","previous_items","t2056901063"],["set","flock.rounds.topics.plan",1]]}');
INSERT INTO "records" VALUES(1,'step','1',0,'{"agent":"plan","in":["round","previous_items"],"out":{"topic":"t1210449471"},"to":{"next_agent":"plan","add_input_fields":"\"previous_items\" | the items so far"},"at":1798193335.423,"s":0.0038,"delta":[["append","previous_items","t1210449471"],["set","flock.rounds.topics.plan",2]]}');
INSERT INTO "records" VALUES(1,'step','2',0,'{"agent":"plan","in":["round","previous_items"],"out":{"topic":"t1175109495","topics":["t2056901063","t1210449471","t1175109495"]},"to":{"next_agent":"all"},"at":1798193335.43,"s":0.0052,"updated":["topics"],"delta":[["append","previous_items","t1175109495"],["delete","flock.rounds.topics.plan",null],["delete","previous_items",null]]}');
INSERT INTO "records" VALUES(1,'step','3',0,'{"agent":"all","in":["topics"],"out":{"totals":[{"total":2425},{"total":2066},{"total":2271}]},"to":{"next_agent":"close"},"at":1798193335.439,"s":0.1571}');
INSERT INTO "records" VALUES(1,'step','4',0,'{"agent":"close","in":["round","totals"],"out":{"round":1},"to":{"next_agent":"plan","reasoning":"This must hold, and does not: round == 2.","add_values":{"flock.assertion_feedback":"This must hold, and does not: round == 2."}},"at":1798193335.597,"s":0.0022,"delta":[["append","sums",{"$":"Decimal","v":"67.62"}]]}');
INSERT INTO "records" VALUES(1,'step','5',0,'{"agent":"plan","in":["round","previous_items"],"out":{"topic":"t3742515657"},"to":{"next_agent":"plan","add_input_fields":"\"previous_items\" | the items so far"},"at":1798193335.607,"s":0.0041,"delta":[["set","previous_items",[]],["append","previous_items","t3742515657"],["set","flock.rounds.topics.plan",1]]}');
INSERT INTO "records" VALUES(1,'step','6',0,'{"agent":"plan","in":["round","previous_items"],"out":{"topic":"t837092947"},"to":{"next_agent":"plan","add_input_fields":"\"previous_items\" | the items so far"},"at":1798193335.615,"s":0.0041,"delta":[["append","previous_items","t837092947"],["set","flock.rounds.topics.plan",2]]}');
INSERT INTO "records" VALUES(1,'step','7',0,'{"agent":"plan","in":["round","previous_items"],"out":{"topic":"t1376447534","topics":["t3742515657","t837092947","t1376447534"]},"to":{"next_agent":"all"},"at":1798193335.623,"s":0.0075,"updated":["topics"],"delta":[["append","previous_items","t1376447534"],["delete","flock.rounds.topics.plan",null],["delete","previous_items",null]]}');
INSERT INTO "records" VALUES(1,'step','8',0,'{"agent":"all","in":["topics"],"out":{"totals":[{"total":1323},{"total":1960},{"total":1196}]},"to":{"next_agent":"close"},"at":1798193335.635,"s":0.0758}');
INSERT INTO "records" VALUES(1,'step','9',0,'{"agent":"close","in":["round","totals"],"out":{"round":2},"to":{},"at":1798193335.711,"s":0.0006,"delta":[["append","sums",{"$":"Decimal","v":"44.79"}]]}');
INSERT INTO "records" VALUES(1,'end','',0,'{"status":"finished","s":0.3173,"pending":[]}');
INSERT INTO "records" VALUES(2,'model','0/0',0,'{"name":"scripted","digest":"f3730a12fca2d04b76b27e7ea0d59417","at":1798193335.716,"s":0.0001,"messages":[{"role":"system","content":"Answer with a JSON object that has these fields:\n- topic (str)"},{"role":"user","content":"round: 0\n\nprevious_items: []"}],"reply":{"text":"{\"topic\":\"t2056901063\"}","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'step','0',0,'{"agent":"plan","in":["round","previous_items"],"out":{"topic":"t2056901063"},"to":{"next_agent":"plan","add_input_fields":"\"previous_items\" | the items so far"},"at":1798193335.716,"s":0.0011,"delta":[["set","previous_items",[]],["append","previous_items","t2056901063"],["set","flock.rounds.topics.plan",1]]}');
INSERT INTO "records" VALUES(2,'model','1/0',0,'{"name":"scripted","digest":"6b926342a90b2bbdaf5b99f5db7b1497","at":1798193335.727,"s":0.0001,"messages":[{"role":"system","content":"Answer with a JSON object that has these fields:\n- topic (str)"},{"role":"user","content":"round: 0\n\nprevious_items: [\"t2056901063\"]"}],"reply":{"text":"{\"topic\":\"t1210449471\"}","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'step','1',0,'{"agent":"plan","in":["round","previous_items"],"out":{"topic":"t1210449471"},"to":{"next_agent":"plan","add_input_fields":"\"previous_items\" | the items so far"},"at":1798193335.727,"s":0.0041,"delta":[["append","previous_items","t1210449471"],["set","flock.rounds.topics.plan",2]]}');
INSERT INTO "records" VALUES(2,'model','2/0',0,'{"name":"scripted","digest":"35b7e7f3f20ee9401177b35c2a747790","at":1798193335.735,"s":0.0001,"messages":[{"role":"system","content":"Answer with a JSON object that has these fields:\n- topic (str)"},{"role":"user","content":"round: 0\n\nprevious_items: [\"t2056901063\",\"t1210449471\"]"}],"reply":{"text":"{\"topic\":\"t1175109495\"}","model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'step','2',0,'{"agent":"plan","in":["round","previous_items"],"out":{"topic":"t1175109495","topics":["t2056901063","t1210449471","t1175109495"]},"to":{"next_agent":"all"},"at":1798193335.735,"s":0.0042,"updated":["topics"],"delta":[["append","previous_items","t1175109495"],["delete","flock.rounds.topics.plan",null],["delete","previous_items",null]]}');
INSERT INTO "records" VALUES(2,'model','3/0/0/0/0',0,'{"name":"scripted","digest":"ce511d94416304bb7b50bb0deb063fcb","at":1798193335.743,"s":0.0004,"messages":[{"role":"system","content":"Call the tools that you need first.\n\nAnswer with a JSON object that has these fields:\n- total (int)"},{"role":"user","content":"topic: t2056901063"}],"reply":{"tool_calls":[["call_476065d5","pay","{\"cents\":701}"],["call_3a87e924","look","{\"cents\":971}"]],"model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'model','3/0/1/0/0',0,'{"name":"scripted","digest":"0b78ecd39fc63422b72f42b5098b1625","at":1798193335.744,"s":0.0027,"messages":[{"role":"system","content":"Call the tools that you need first.\n\nAnswer with a JSON object that has these fields:\n- total (int)"},{"role":"user","content":"topic: t1210449471"}],"reply":{"tool_calls":[["call_ef4592fb","pay","{\"cents\":598}"],["call_3f1d6a14","look","{\"cents\":865}"]],"model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'mark','3/0/0/0/1/0!0',0,'{"name":"pay","digest":"a0fe0da8bca20212d573f4182d0bb240","at":0.0,"s":0.0,"request":{"cents":701},"result":null,"delta":[]}');
INSERT INTO "records" VALUES(2,'mark','3/0/1/0/1/0!0',0,'{"name":"pay","digest":"844c5b5719949922de0ee41869f2d7b0","at":0.0,"s":0.0,"request":{"cents":598},"result":null,"delta":[]}');
INSERT INTO "records" VALUES(2,'tool','3/0/0/0/1/0',0,'{"name":"pay","digest":"a0fe0da8bca20212d573f4182d0bb240","at":1798193335.747,"s":0.0022,"request":{"cents":701},"result":"701","delta":[["append","paid",701]]}');
INSERT INTO "records" VALUES(2,'tool','3/0/1/0/1/0',0,'{"name":"pay","digest":"844c5b5719949922de0ee41869f2d7b0","at":1798193335.749,"s":0.0016,"request":{"cents":598},"result":"598","delta":[["append","paid",598]]}');
INSERT INTO "records" VALUES(2,'tool','3/0/0/0/1/1',0,'{"name":"look","digest":"166ef34b9b44ac72f6fcda2de779c142","at":1798193335.748,"s":0.0026,"request":{"cents":971},"result":"972","delta":[]}');
INSERT INTO "records" VALUES(2,'tool','3/0/1/0/1/1',0,'{"name":"look","digest":"43de809ecae6dd9a59128e1cb0da46e8","at":1798193335.749,"s":0.002,"request":{"cents":865},"result":"866","delta":[]}');
INSERT INTO "records" VALUES(2,'model','3/0/0/0/2',0,'{"name":"scripted","digest":"e644affe15ea54580470f8e9ad827184","at":1798193335.752,"s":0.0003,"messages":[{"role":"system","content":"Call the tools that you need first.\n\nAnswer with a JSON object that has these fields:\n- total (int)"},{"role":"user","content":"topic: t2056901063"},{"role":"assistant","content":null,"tool_calls":[{"id":"call_476065d5","type":"function","function":{"name":"pay","arguments":"{\"cents\": 701}"}},{"id":"call_3a87e924","type":"function","function":{"name":"look","arguments":"{\"cents\": 971}"}}]},{"role":"tool","tool_call_id":"call_476065d5","content":"701"},{"role":"tool","tool_call_id":"call_3a87e924","content":"972"}],"reply":{"tool_calls":[["call_eded58f8","pay","{\"cents\":61}"],["call_1f958b05","look","{\"cents\":690}"]],"model":"scripted"},"usage":[1,10,5,0.0,0]}');
INSERT INTO "records" VALUES(2,'mark','3/0/0/0/3/0!0',0,'{"name":"pay","digest":"f2b888bb05165a6602d07233338d7118","at":0.0,"s":0.0,"request":{"cents":61},"result":null,"delta":[]}');
INSERT INTO "records" VALUES(2,'tool','3/0/0/0/3/0',0,'{"name":"pay","digest":"f2b888bb05165a6602d07233338d7118","at":1798193335.753,"s":0.014,"request":{"cents":61},"result":"61","delta":[["append","paid",61]]}');
INSERT INTO "records" VALUES(2,'tool','3/0/0/0/3/1',0,'{"name":"look","digest":"6be4f2692c23e3e83fc28fcfb71f258b","at":1798193335.763,"s":0.0079,"request":{"cents":690},"result":"691","delta":[]}');
INSERT INTO "records" VALUES(2,'end','',0,'{"status":"failed","s":0.0598,"pending":[],"error":"LimitError: In ''all'', item 1 of ''topics'': The run reached max_calls=6. Raise it with Limits(max_calls=...).","retry":["3/0/1/0/2","3/0/1"]}');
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
INSERT INTO "runs" VALUES(1,'ended','flock','plan','{"round":0}','finished',NULL,1.79819333538931226731e+09,1.7981933357124838829e+09,NULL,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(2,'stopped','flock','plan','{"round":0}','failed',NULL,1.79819333571498322487e+09,1.79819333577517533303e+09,NULL,NULL,NULL,NULL);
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
