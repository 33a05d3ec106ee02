BEGIN TRANSACTION;
CREATE TABLE outputs (path TEXT PRIMARY KEY, file, digest, recipe, calls, contents) WITHOUT ROWID;
INSERT INTO "outputs" VALUES('0.summary.md','0.md','7bc40451291a64ad0bf53941a867f374','8068147f3192fece3f3b9ae9d5ec384f',1,'b64f51dafbd62302eba020d3e7699164');
INSERT INTO "outputs" VALUES('1.summary.md','1.md','7f8866a790925d8a52c1306ea7167857','8068147f3192fece3f3b9ae9d5ec384f',1,'eaa653ba0b16408640d0dc75a53be794');
INSERT INTO "outputs" VALUES('2.summary.md','2.md','840e1f8dadc627c34f08b2afa5670809','8068147f3192fece3f3b9ae9d5ec384f',1,'f0e50303b62fdb20eef44d4fbdcccb64');
COMMIT;
PRAGMA application_id = 0;
PRAGMA user_version = 0;
