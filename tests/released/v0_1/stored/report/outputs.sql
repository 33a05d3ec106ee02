BEGIN TRANSACTION;
CREATE TABLE outputs (path TEXT PRIMARY KEY, file, digest, recipe, calls, contents) WITHOUT ROWID;
INSERT INTO "outputs" VALUES('report.md','','bca34e3e16f3812d8442148cd92e79bf','complete',0,'7a96f5b38575f596ba41ed59120ccdb7');
COMMIT;
PRAGMA application_id = 0;
PRAGMA user_version = 0;
