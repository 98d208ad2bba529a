BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0003');
CREATE TABLE audit (
	id INTEGER NOT NULL, 
	at_ms BIGINT NOT NULL, 
	actor TEXT NOT NULL, 
	origin TEXT NOT NULL, 
	action TEXT NOT NULL, 
	subject TEXT NOT NULL, 
	"before" TEXT, 
	"after" TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "audit" VALUES(1,1773835200000,'user','a machine','budget.set','label:team=core cumulative tokens',NULL,'{"limit": 5000, "action": "warn", "timezone": "UTC", "thresholds": "80,100", "webhook": null, "overdraft": "0", "contact": null}');
INSERT INTO "audit" VALUES(2,1773835200006,'user','a machine','charge.adjust','c17','{"input_tokens": 9000, "output_tokens": 500, "cached_tokens": 4000, "cache_write_tokens": 1000, "cost_usd": "0.01"}','{"input_tokens": 8000, "output_tokens": 400, "cached_tokens": 0, "cache_write_tokens": 0, "cost_usd": "0.007000001", "reason": "as invoiced"}');
INSERT INTO "audit" VALUES(3,1773835200006,'user','a machine','budget.set','label:person=* cumulative dollars',NULL,'{"limit": "10", "action": "block", "timezone": "UTC", "thresholds": "80,100", "webhook": null, "overdraft": "0", "contact": null}');
INSERT INTO "audit" VALUES(4,1798759515150,'user','a machine','secret.set','GATEWAY_KEY',NULL,NULL);
INSERT INTO "audit" VALUES(5,1798759517382,'user','a machine','price.set','house-model',NULL,'{"cached": "0.15", "input": "1.5", "output": "6"}');
INSERT INTO "audit" VALUES(6,1798759518793,'user','a machine','agent.set','coder',NULL,'{}');
INSERT INTO "audit" VALUES(7,1798759520495,'user','a machine','agent.set','coder','{}','{"acp.command": "/opt/venv/bin/python"}');
INSERT INTO "audit" VALUES(8,1798759521945,'user','a machine','agent.set','coder','{}','{"acp.args": "***"}');
INSERT INTO "audit" VALUES(9,1798759523236,'user','a machine','agent.set','coder','{}','{"model": "house-model"}');
INSERT INTO "audit" VALUES(10,1798759524567,'user','a machine','agent.set','coder','{}','{"labels.team": "docs"}');
INSERT INTO "audit" VALUES(11,1798759526057,'user','a machine','agent.set','coder','{}','{"metering.upstream_base_url": "https://gateway.example/v1"}');
INSERT INTO "audit" VALUES(12,1798759527902,'user','a machine','agent.set','coder','{}','{"provider.api_key": "secret:GATEWAY_KEY"}');
INSERT INTO "audit" VALUES(13,1798759529755,'user','a machine','budget.set','agent:coder cumulative dollars',NULL,'{"limit": "25", "action": "block", "timezone": "UTC", "thresholds": "80,100", "webhook": null, "overdraft": "0", "contact": null}');
INSERT INTO "audit" VALUES(14,1798759531637,'user','a machine','agent.set','coder','{}','{"memory.kind": "filesystem"}');
INSERT INTO "audit" VALUES(15,1798759540702,'user','a machine','key.create','261231-890103bca7',NULL,'{"agent": "coder", "name": null, "labels": {"team": "docs"}, "expires_at": null}');
INSERT INTO "audit" VALUES(16,1798759541657,'user','a machine','key.revoke','261231-890103bca7','{"agent": "coder", "name": null, "state": "active"}','{"agent": "coder", "name": null, "state": "revoked"}');
INSERT INTO "audit" VALUES(17,1798759542360,'user','a machine','key.create','261231-3a739bac64',NULL,'{"agent": "coder", "name": "laptop", "labels": {"person": "a", "team": "docs"}, "expires_at": "2099-01-02T00:00:00.000Z"}');
INSERT INTO "audit" VALUES(18,1798759543083,'user','a machine','key.suspend','261231-3a739bac64','{"suspended": false}','{"suspended": true}');
INSERT INTO "audit" VALUES(19,1798759544018,'user','a machine','key.create','261231-e86273d161',NULL,'{"agent": "coder", "name": null, "labels": {"team": "docs"}, "expires_at": null}');
INSERT INTO "audit" VALUES(20,1798759544893,'user','a machine','agent.set','coder','{"acp.command": "/opt/venv/bin/python"}','{"acp.command": "my-agent"}');
INSERT INTO "audit" VALUES(21,1798759545893,'user','a machine','agent.set','coder','{"acp.args": "***"}','{"acp.args": "***"}');
INSERT INTO "audit" VALUES(22,1773835200000,'user','a machine','budget.set','run:260318-0000000034 per_run dollars',NULL,'{"limit": "10"}');
INSERT INTO "audit" VALUES(23,1773835200000,'user','a machine','budget.set','run:260318-0000000034:billed per_run dollars',NULL,'{"limit": "1"}');
INSERT INTO "audit" VALUES(24,1773835200000,'user','a machine','key.sign-on','261231-c7494f07c8',NULL,'{"agent": "dev", "name": "a@example.com", "labels": {"person": "a@example.com"}, "role": "viewer"}');
INSERT INTO "audit" VALUES(25,1773835200000,'user','a machine','price.update','price data',NULL,'{"library": "0.0.1", "sha256": "e5b4ddad393d6d9f2a0bceebdeb1d6e87d823499c1512b74724562a2a877e50f"}');
INSERT INTO "audit" VALUES(26,1798759548009,'user','a machine','table.set','oidc',NULL,'{"issuer": "https://id.example", "audience": "tallygate", "scopes": ["openid", "email", "profile", "offline_access"], "rules": [{"claims": {"email": "*@example.com"}, "agent": "dev", "role": "viewer"}]}');
INSERT INTO "audit" VALUES(27,1798759548009,'user','a machine','budget.set','model:la* label:team=core cumulative dollars',NULL,'{"limit": "20", "action": "wait", "timezone": "UTC", "thresholds": "80,100", "webhook": null, "overdraft": "1", "contact": "the platform team"}');
INSERT INTO "audit" VALUES(28,1798759548009,'user','a machine','agent.set','dev',NULL,'{"upstreams.anthropic.base_url": "https://api.anthropic.com", "models.allow": "''claude-*''"}');
INSERT INTO "audit" VALUES(29,1798759549841,'user','a machine','budget.add','agent:coder cumulative dollars','{"limit": "25"}','{"limit": "30"}');
INSERT INTO "audit" VALUES(30,1798759551852,'user','a machine','discount.set','openai',NULL,'{"2026-03-01": "10%"}');
INSERT INTO "audit" VALUES(31,1798759553416,'user','a machine','price.set','other-model',NULL,'{"cache_write_1h": "3", "input": "1", "output": "2"}');
INSERT INTO "audit" VALUES(32,1798759559340,'user','a machine','key.create','261231-947fc9950f',NULL,'{"agent": "", "name": "lead", "labels": {"team": "core"}, "expires_at": "2027-03-31T23:25:59.314Z", "role": "lead"}');
INSERT INTO "audit" VALUES(33,1798759561096,'user','a machine','key.create','261231-fe507d6bf3',NULL,'{"agent": "dev", "name": "rotated", "labels": {}, "expires_at": "2027-03-31T23:26:01.028Z"}');
INSERT INTO "audit" VALUES(34,1798759561096,'user','a machine','budget.set','run:261231-fe507d6bf3 per_run dollars',NULL,'{"limit": "3"}');
INSERT INTO "audit" VALUES(35,1798759562729,'user','a machine','key.rotate','261231-fe507d6bf3','{"hint": "ecc1"}','{"hint": "7a67", "old_key_ends_at": "2027-01-01T00:26:02.729Z"}');
INSERT INTO "audit" VALUES(36,1798759564670,'user','a machine','defaults.set','user','{}','{"budget.dollars.per_run": "$10.00"}');
INSERT INTO "audit" VALUES(37,1798759565998,'user','a machine','defaults.set','user','{}','{"loop.steps": "12"}');
CREATE TABLE balances (
	scope TEXT NOT NULL, 
	start_ms BIGINT NOT NULL, 
	end_ms BIGINT NOT NULL, 
	spent_tokens BIGINT NOT NULL, 
	spent_nanos BIGINT NOT NULL, 
	held_tokens BIGINT NOT NULL, 
	held_nanos BIGINT NOT NULL, 
	provisional_tokens BIGINT NOT NULL, 
	provisional_nanos BIGINT NOT NULL, 
	claim TEXT, 
	burst TEXT, 
	PRIMARY KEY (scope, start_ms, end_ms)
)
 WITHOUT ROWID

;
INSERT INTO "balances" VALUES('agent:coder',0,90596966400000,3000,7200000,0,0,0,0,NULL,NULL);
INSERT INTO "balances" VALUES('label:person=a',0,90596966400000,1000,1000,0,0,0,0,NULL,NULL);
INSERT INTO "balances" VALUES('label:team=core',0,90596966400000,24400,98002008,0,0,1000,1000,NULL,NULL);
INSERT INTO "balances" VALUES('unlabelled:person:agent:builder',0,90596966400000,12300,17902001,1000,1000,1000,1000,NULL,NULL);
INSERT INTO "balances" VALUES('unlabelled:person:agent:claude',0,90596966400000,3000,1000000,0,0,0,0,NULL,NULL);
INSERT INTO "balances" VALUES('unlabelled:person:agent:coder',0,90596966400000,3000,7200000,0,0,0,0,NULL,NULL);
INSERT INTO "balances" VALUES('unlabelled:person:key:261231-fe507d6bf3',0,90596966400000,0,0,0,0,0,0,NULL,NULL);
CREATE TABLE bill_checks (
	provider TEXT NOT NULL, 
	day_ms BIGINT NOT NULL, 
	at_ms BIGINT NOT NULL, 
	bill_nanos BIGINT, 
	agrees BOOLEAN NOT NULL, 
	costs TEXT NOT NULL, 
	PRIMARY KEY (provider, day_ms)
);
INSERT INTO "bill_checks" VALUES('openai',1773792000000,1798759554527,1250000000,0,'[["openai", "large", 97001008], ["openai", "=cmd|\"/c\"!A1\u001b[2J\n</script><img src=x onerror=alert(1)>[red]\\", 0], ["openai", "images", 0], ["openai", "gpt-5", 900000]]');
CREATE TABLE budgets (
	scope TEXT NOT NULL, 
	unit TEXT NOT NULL, 
	window TEXT NOT NULL, 
	"limit" BIGINT NOT NULL, 
	action TEXT NOT NULL, 
	timezone TEXT NOT NULL, 
	thresholds TEXT NOT NULL, 
	webhook TEXT, overdraft BIGINT DEFAULT '0' NOT NULL, contact TEXT, 
	PRIMARY KEY (scope, unit, window)
);
INSERT INTO "budgets" VALUES('label:team=core','tokens','cumulative',5000,'warn','UTC','80,100',NULL,0,NULL);
INSERT INTO "budgets" VALUES('label:person=*','dollars','cumulative',10000000000,'block','UTC','80,100',NULL,0,NULL);
INSERT INTO "budgets" VALUES('agent:coder','dollars','cumulative',25000000000,'block','UTC','80,100',NULL,0,NULL);
INSERT INTO "budgets" VALUES('model:la* label:team=core','dollars','cumulative',20000000000,'wait','UTC','80,100',NULL,1000000000,'the platform team');
CREATE TABLE configuration (
	section TEXT NOT NULL, 
	name TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY (section, name)
);
INSERT INTO "configuration" VALUES('prices','house-model','{"cached": "0.15", "input": "1.5", "output": "6"}');
INSERT INTO "configuration" VALUES('agents','coder','{"acp.command": "my-agent", "acp.args": "acp", "model": "house-model", "labels.team": "docs", "metering.upstream_base_url": "https://gateway.example/v1", "provider.api_key": "secret:GATEWAY_KEY", "memory.kind": "filesystem"}');
INSERT INTO "configuration" VALUES('downloads','prices','{"library": "0.0.1", "day": "2026-03-18", "text": "[{\"id\": \"house\", \"name\": \"House\", \"api_pattern\": \"house\", \"models\": [{\"id\": \"m\", \"match\": {\"equals\": \"m\"}, \"prices\": {\"input_mtok\": 1, \"output_mtok\": 2}}]}]"}');
INSERT INTO "configuration" VALUES('tables','oidc','{"issuer": "https://id.example", "audience": "tallygate", "scopes": ["openid", "email", "profile", "offline_access"], "rules": [{"claims": {"email": "*@example.com"}, "agent": "dev", "role": "viewer"}]}');
INSERT INTO "configuration" VALUES('agents','dev','{"upstreams.anthropic.base_url": "https://api.anthropic.com", "models.allow": "''claude-*''"}');
INSERT INTO "configuration" VALUES('discounts','openai','{"2026-03-01": "10%"}');
INSERT INTO "configuration" VALUES('prices','other-model','{"cache_write_1h": "3", "input": "1", "output": "2"}');
CREATE TABLE contexts (
	run TEXT NOT NULL, 
	session TEXT NOT NULL, 
	at_ms BIGINT NOT NULL, 
	used BIGINT NOT NULL, 
	size BIGINT NOT NULL, 
	cost TEXT, 
	currency TEXT, 
	PRIMARY KEY (run, session)
);
INSERT INTO "contexts" VALUES('260318-0000000006','session',1773835200006,50000,200000,'9.99','USD');
INSERT INTO "contexts" VALUES('260318-0000000007','session',1773835200006,50000,200000,'9.99','USD');
INSERT INTO "contexts" VALUES('261231-93e2a40c09','session-19312-1',1798759538056,1500,9000,NULL,NULL);
INSERT INTO "contexts" VALUES('261231-59268b9d59','session-19363-1',1798759539642,1500,9000,NULL,NULL);
CREATE TABLE departures (
	scope TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	at_ms BIGINT NOT NULL, 
	PRIMARY KEY (scope, number)
)
 WITHOUT ROWID

;
INSERT INTO "departures" VALUES('agent:claude',1,1773835200000);
INSERT INTO "departures" VALUES('agent:claude',2,1773835200000);
INSERT INTO "departures" VALUES('agent:claude',3,1773835200000);
CREATE TABLE engines (
	id TEXT NOT NULL, 
	machine TEXT NOT NULL, 
	process TEXT NOT NULL, 
	lease_until_ms BIGINT, 
	batch BIGINT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "engines" VALUES('sample','a machine','0 0',1773835230000,2);
CREATE TABLE entries (
	call BIGINT NOT NULL, 
	revision BIGINT NOT NULL, 
	at_ms BIGINT NOT NULL, 
	booked_ms BIGINT NOT NULL, 
	run TEXT NOT NULL, 
	series BIGINT NOT NULL, 
	calls BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	cached_tokens BIGINT NOT NULL, 
	cache_write_tokens BIGINT NOT NULL, 
	cost_nanos BIGINT NOT NULL, 
	cached_nanos BIGINT NOT NULL, 
	output_nanos BIGINT NOT NULL, 
	status BIGINT, 
	sequence BIGINT, 
	overshoot TEXT, 
	reason TEXT, details TEXT, 
	PRIMARY KEY (call, revision)
)
 WITHOUT ROWID

;
INSERT INTO "entries" VALUES(1,0,1773835200001,1773835200001,'260318-0000000001',2,1,1000,100,400,0,10000000,0,0,200,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(2,0,1773835200001,1773835200001,'260318-0000000001',3,1,1000,100,400,0,10000000,0,0,NULL,1,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(3,0,1773835200002,1773835200002,'260318-0000000002',5,1,1000,100,400,0,10000000,0,0,200,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(4,0,1773835200002,1773835200002,'260318-0000000002',5,1,1000,100,400,0,10000000,0,0,200,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(5,0,1773835200002,1773835200002,'260318-0000000002',6,1,1000,100,400,0,10000000,0,0,NULL,2,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(6,0,1773835200003,1773835200003,'260318-0000000003',8,1,1000,100,400,0,10000000,0,0,200,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(7,0,1773835200003,1773835200003,'260318-0000000003',9,1,1000,100,400,0,10000000,0,0,NULL,3,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(8,0,1773835200003,1773835200003,'260318-0000000003',9,1,1000,100,400,0,10000000,0,0,NULL,4,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(9,0,1773835200003,1773835200003,'260318-0000000003',10,1,1000,100,400,0,10000000,0,0,NULL,NULL,'warn',NULL,NULL);
INSERT INTO "entries" VALUES(10,0,1773835200004,1773835200004,'260318-0000000004',12,1,1000,100,400,0,10000000,0,0,200,NULL,'warn',NULL,NULL);
INSERT INTO "entries" VALUES(11,0,1773835200005,1773835200005,'260318-0000000005',13,1,1000,100,400,0,10000000,0,0,NULL,5,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(12,0,1773835200005,1773835200005,'260318-0000000005',14,1,1000,100,400,0,10000000,0,0,NULL,NULL,'warn',NULL,NULL);
INSERT INTO "entries" VALUES(13,0,1773835200006,1773835200006,'260318-0000000004',15,1,1000,100,0,0,10000007,0,0,200,NULL,'warn',NULL,NULL);
INSERT INTO "entries" VALUES(14,0,1773835200006,1773835200006,'260318-0000000004',17,1,1000,100,0,0,0,0,0,200,NULL,'warn',NULL,NULL);
INSERT INTO "entries" VALUES(15,0,1773835200006,1773835200006,'260318-0000000004',19,1,0,0,0,0,0,0,0,200,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(16,0,1773835200006,1773835200006,'260318-0000000004',20,1,0,0,0,0,0,0,0,200,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(17,0,1773835200006,1773835200006,'260318-0000000007',22,1,9000,500,4000,1000,10000000,0,0,200,NULL,'warn',NULL,NULL);
INSERT INTO "entries" VALUES(17,1,1773835200006,1773835200006,'260318-0000000007',23,-1,-9000,-500,-4000,-1000,-10000000,0,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(17,2,1773835200006,1773835200006,'260318-0000000007',24,1,8000,400,0,0,7000001,0,0,200,NULL,NULL,'as invoiced',NULL);
INSERT INTO "entries" VALUES(18,0,1773835200006,1773835200006,'260318-0000000007',25,1,1000,100,0,0,10000000,0,0,200,NULL,'warn',NULL,NULL);
INSERT INTO "entries" VALUES(19,0,1773835200006,1773835200006,'260318-0000000007',26,1,0,0,0,0,0,0,0,402,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(20,0,1773835200006,1773835200006,'260318-0000000007',27,1,1000,0,0,0,1000,0,0,200,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(21,0,1773835200006,1773835200006,'260318-00000000ff',29,1,900,100,0,0,1000,0,0,200,NULL,'warn',NULL,'{"request_id":"req_1","key_fingerprint":"0123abcd","service_tier":"priority","reasoning_tokens":20,"parts":[100,200,300,300,100],"fees":{"web_searches":100},"session":"s","conversation":1,"tool_results":{"Read":9},"cache_miss":["expired",2000,50]}');
INSERT INTO "entries" VALUES(22,0,1798759537930,1798759537930,'261231-93e2a40c09',30,1,1200,300,0,0,3600000,0,1800000,NULL,0,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(23,0,1798759537930,1798759537930,'261231-93e2a40c09',31,1,1200,300,0,0,3600000,0,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(24,0,1798759539617,1798759539617,'261231-59268b9d59',30,1,1200,300,0,0,3600000,0,1800000,NULL,0,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(25,0,1798759539617,1798759539617,'261231-59268b9d59',31,1,1200,300,0,0,3600000,0,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(26,0,1773835200000,1773835200000,'260318-0000000033',33,1,800,0,0,0,1000000,0,0,200,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(26,1,1773835200000,1798759551942,'260318-0000000033',38,-1,-800,0,0,0,-1000000,0,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "entries" VALUES(26,2,1773835200000,1798759551942,'260318-0000000033',39,1,800,0,0,0,900000,0,0,200,NULL,NULL,'The provider''s discount became 10%','{"list_nanos":1000000}');
INSERT INTO "entries" VALUES(27,0,1773835200000,1773835200000,'260318-0000000034',35,1,900,100,0,0,1000000,0,0,200,NULL,'warn',NULL,'{"session":"a-session","tool_results":{"Read":9},"result_counts":{"Read":2},"earlier_tokens":100,"server_tokens":{"docs":50},"program":"claude","purpose":"subagent","subagent_type":"Explore","tool_limit":1,"next_nanos":[3000,2000,1000]}');
INSERT INTO "entries" VALUES(28,0,1773835200000,1773835200000,'260318-0000000034',35,1,900,100,0,0,1000000,0,0,200,NULL,'warn',NULL,'{"session":"a-session","tool_results":{"Read":9},"result_counts":{"Read":2},"earlier_tokens":100,"server_tokens":{"docs":50},"program":"claude","purpose":"subagent","subagent_type":"Explore","tool_limit":1,"next_nanos":[3000,2000,1000]}');
INSERT INTO "entries" VALUES(29,0,1773835200000,1773835200000,'260318-0000000034',37,1,900,100,0,0,1000000,0,0,200,NULL,'warn',NULL,'{"session":"a-session","tool_results":{"Read":9},"result_counts":{"Read":2},"earlier_tokens":100,"server_tokens":{"docs":50},"program":"claude","purpose":"subagent","subagent_type":"Explore","tool_limit":1,"next_nanos":[3000,2000,1000]}');
INSERT INTO "entries" VALUES(30,0,1773835200000,1798759557553,'claude-043a718774c5',40,1,12,2,3,0,19300,0,0,NULL,NULL,NULL,NULL,'{"request_id":"r","parts":[9000,0,300,10000,0],"session":"s","conversation":30,"program":"claude"}');
INSERT INTO "entries" VALUES(31,0,1773835200000,1798759557553,'claude-043a718774c5',40,1,42,7,0,1,77250,0,0,NULL,NULL,NULL,NULL,'{"parts":[41000,1250,0,35000,0],"session":"s","subagent":"unlisted calls","program":"claude","purpose":"side"}');
INSERT INTO "entries" VALUES(32,0,1773835200000,1798759557587,'codex-043a718774c5',41,1,9,2,3,0,0,0,0,NULL,NULL,NULL,NULL,'{"service_tier":"flex","reasoning_tokens":1,"price_gaps":["service_tier=flex"],"session":"s","subagent":"t","conversation":32,"program":"codex","purpose":"subagent"}');
CREATE TABLE events (
	scope TEXT NOT NULL, 
	unit TEXT NOT NULL, 
	window TEXT NOT NULL, 
	only_run TEXT NOT NULL, 
	start_ms BIGINT NOT NULL, 
	kind TEXT NOT NULL, 
	detail TEXT NOT NULL, 
	"limit" BIGINT NOT NULL, 
	agent TEXT NOT NULL, 
	run TEXT NOT NULL, 
	action TEXT NOT NULL, 
	at_ms BIGINT NOT NULL, 
	spent BIGINT NOT NULL, 
	PRIMARY KEY (scope, unit, window, only_run, start_ms, kind, detail, "limit")
);
INSERT INTO "events" VALUES('label:team=core','tokens','cumulative','',0,'threshold','80',5000,'bypassed','260318-0000000003','warn',1773835200003,4400);
INSERT INTO "events" VALUES('label:team=core','tokens','cumulative','',0,'threshold','100',5000,'bypassed','260318-0000000003','warn',1773835200003,5500);
INSERT INTO "events" VALUES('label:team=core','tokens','cumulative','',0,'breach','',5000,'bypassed','260318-0000000003','warn',1773835200003,5500);
INSERT INTO "events" VALUES('label:team=core','tokens','cumulative','',0,'overshoot','warn',5000,'bypassed','260318-0000000003','warn',1773835200003,5500);
INSERT INTO "events" VALUES('agent:builder','dollars','per_run','260318-0000000007',0,'breach','',100000000,'builder','260318-0000000007','block',1773835200006,17000001);
INSERT INTO "events" VALUES('agent:helper','','','260318-00000000ff',0,'loop','10 steps',0,'helper','260318-00000000ff','warn',1773835200006,0);
INSERT INTO "events" VALUES('agent:claude','','','260318-0000000034',1,'plan','2000 5h',0,'claude','260318-0000000034','block',1773835200000,0);
CREATE TABLE head (
	id BIGINT NOT NULL, 
	version BIGINT NOT NULL, 
	last_call BIGINT NOT NULL, configuration BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "head" VALUES(1,110,33,17);
CREATE TABLE holds (
	call INTEGER NOT NULL, 
	engine TEXT NOT NULL, 
	run TEXT NOT NULL, 
	series BIGINT NOT NULL, 
	at_ms BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	cost_nanos BIGINT NOT NULL, 
	PRIMARY KEY (call)
);
INSERT INTO "holds" VALUES(33,'sample','260318-0000000065',42,1773835200000,1000,0,1000);
CREATE TABLE imported_calls (
	"key" INTEGER NOT NULL, 
	call BIGINT NOT NULL, 
	tokens BIGINT NOT NULL, 
	priced BOOLEAN NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "imported_calls" VALUES(-8451910409834991244,31,49,1);
INSERT INTO "imported_calls" VALUES(-2830237092442174023,32,11,0);
INSERT INTO "imported_calls" VALUES(3511778610264010857,30,12,0);
INSERT INTO "imported_calls" VALUES(4149384882695414809,30,14,1);
INSERT INTO "imported_calls" VALUES(8076861706100078763,32,9,0);
CREATE TABLE keys (
	digest TEXT NOT NULL, 
	run TEXT NOT NULL, 
	hint TEXT NOT NULL, name TEXT, labels TEXT, role TEXT, 
	PRIMARY KEY (digest)
);
INSERT INTO "keys" VALUES('0ad5eb391efedd4df8e7de3741227d11ea9dc05fabb5d4dc6c2da64219bf69a9','261231-890103bca7','c9b6',NULL,'{}',NULL);
INSERT INTO "keys" VALUES('fc18fb570cdde8d15662a41b20af9e957bfb4ca1deda7f504e2a4ce4c862c9db','261231-3a739bac64','f09f','laptop','{"person":"a"}',NULL);
INSERT INTO "keys" VALUES('6b5538b1e9721789b9f79701b84213f3c20c11466a58aa7952a717745ec1c116','261231-e86273d161','6136',NULL,'{}',NULL);
INSERT INTO "keys" VALUES('oidc:2a8bfe8e2716ca74c1ff26e793229955b0158571c54793094f09df9ad7002ad0','261231-c7494f07c8','','a@example.com','{"person":"a@example.com"}','viewer');
INSERT INTO "keys" VALUES('657b95568c8839612244511cbc4c8c2780a1f54e901d71e9569cd497b2777ace','261231-947fc9950f','f268','lead','{"team":"core"}','lead');
INSERT INTO "keys" VALUES('3efeb15d83bfae8cb9770c2edc3ee9e25b2d1fe50bced14f4036c055032d9eab','261231-fe507d6bf3','7a67','rotated','{}',NULL);
CREATE TABLE plan_logins (
	login TEXT NOT NULL, 
	"plan" TEXT NOT NULL, 
	provider TEXT NOT NULL, 
	reading TEXT NOT NULL, 
	at_ms BIGINT NOT NULL, 
	PRIMARY KEY (login)
);
INSERT INTO "plan_logins" VALUES('0123456789abcdef.fedcba9876543210','0123456789abcdef.fedcba9876543210','anthropic','[1773835200000,[["5h",2000,1773838800000]],false,false,""]',1773835200000);
CREATE TABLE plan_uses (
	"plan" TEXT NOT NULL, 
	provider TEXT NOT NULL, 
	window TEXT NOT NULL, 
	resets_ms BIGINT NOT NULL, 
	run TEXT NOT NULL, 
	weight BIGINT NOT NULL, 
	rise BIGINT NOT NULL, 
	PRIMARY KEY ("plan", provider, window, resets_ms, run)
);
INSERT INTO "plan_uses" VALUES('0123456789abcdef.fedcba9876543210','anthropic','5h',1773838800000,'260318-0000000034',3000000,1000);
CREATE TABLE printed_statements (
	subject TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	at_ms BIGINT NOT NULL, 
	cost_nanos BIGINT NOT NULL, 
	costs TEXT, 
	PRIMARY KEY (subject, number)
);
INSERT INTO "printed_statements" VALUES('[1772323200000, 1775001600000, null, []]',1,1798759555663,98902008,'[["agrees", "openai", "large", "{\"team\":\"core\"}", 10000000], ["under-reported", "openai", "large", "{\"team\":\"core\"}", 20000000], ["bypassed", "openai", "large", "{\"team\":\"core\"}", 20000000], ["observed-only", "openai", "large", "{\"team\":\"core\"}", 20000007], ["self-reported-only", "openai", "large", "{\"team\":\"core\"}", 10000000], ["builder", "openai", "large", "{\"team\":\"core\"}", 17001001], ["helper", "anthropic", "large", "{\"person\":\"a\"}", 1000], ["builder", "openai", "gpt-5", "{}", 900000], ["claude", "anthropic", "large-2026", "{\"team\":\"core\"}", 1000000]]');
CREATE TABLE retired_keys (
	digest TEXT NOT NULL, 
	run TEXT NOT NULL, 
	until_ms BIGINT NOT NULL, 
	PRIMARY KEY (digest)
);
INSERT INTO "retired_keys" VALUES('5b48266553d799d09520ba75026def365fab5efb818400a515c659d955de699a','261231-fe507d6bf3',1798763162729);
CREATE TABLE rollups (
	grain_ms BIGINT NOT NULL, 
	run TEXT NOT NULL, 
	start_ms BIGINT NOT NULL, 
	series BIGINT NOT NULL, 
	calls BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	cached_tokens BIGINT NOT NULL, 
	cache_write_tokens BIGINT NOT NULL, 
	cost_nanos BIGINT NOT NULL, 
	cached_nanos BIGINT NOT NULL, 
	output_nanos BIGINT NOT NULL, 
	PRIMARY KEY (grain_ms, run, start_ms, series)
)
 WITHOUT ROWID

;
INSERT INTO "rollups" VALUES(0,'',0,2,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,3,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,5,2,2000,200,800,0,20000000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,6,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,8,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,9,2,2000,200,800,0,20000000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,10,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,12,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,13,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,14,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,15,1,1000,100,0,0,10000007,0,0);
INSERT INTO "rollups" VALUES(0,'',0,17,1,1000,100,0,0,0,0,0);
INSERT INTO "rollups" VALUES(0,'',0,19,1,0,0,0,0,0,0,0);
INSERT INTO "rollups" VALUES(0,'',0,20,1,0,0,0,0,0,0,0);
INSERT INTO "rollups" VALUES(0,'',0,22,1,9000,500,4000,1000,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,23,-1,-9000,-500,-4000,-1000,-10000000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,24,1,8000,400,0,0,7000001,0,0);
INSERT INTO "rollups" VALUES(0,'',0,25,1,1000,100,0,0,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,26,1,0,0,0,0,0,0,0);
INSERT INTO "rollups" VALUES(0,'',0,27,1,1000,0,0,0,1000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,29,1,900,100,0,0,1000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,30,2,2400,600,0,0,7200000,0,3600000);
INSERT INTO "rollups" VALUES(0,'',0,31,2,2400,600,0,0,7200000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,33,1,800,0,0,0,1000000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,35,2,1800,200,0,0,2000000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,37,1,900,100,0,0,1000000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,38,-1,-800,0,0,0,-1000000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,39,1,800,0,0,0,900000,0,0);
INSERT INTO "rollups" VALUES(0,'',0,40,2,54,9,3,1,96550,0,0);
INSERT INTO "rollups" VALUES(0,'',0,41,1,9,2,3,0,0,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000001',0,2,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000001',0,3,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000002',0,5,2,2000,200,800,0,20000000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000002',0,6,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000003',0,8,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000003',0,9,2,2000,200,800,0,20000000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000003',0,10,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000004',0,12,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000004',0,15,1,1000,100,0,0,10000007,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000004',0,17,1,1000,100,0,0,0,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000004',0,19,1,0,0,0,0,0,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000004',0,20,1,0,0,0,0,0,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000005',0,13,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000005',0,14,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000007',0,22,1,9000,500,4000,1000,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000007',0,23,-1,-9000,-500,-4000,-1000,-10000000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000007',0,24,1,8000,400,0,0,7000001,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000007',0,25,1,1000,100,0,0,10000000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000007',0,26,1,0,0,0,0,0,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000007',0,27,1,1000,0,0,0,1000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000033',0,33,1,800,0,0,0,1000000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000033',0,38,-1,-800,0,0,0,-1000000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000033',0,39,1,800,0,0,0,900000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000034',0,35,2,1800,200,0,0,2000000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-0000000034',0,37,1,900,100,0,0,1000000,0,0);
INSERT INTO "rollups" VALUES(0,'260318-00000000ff',0,29,1,900,100,0,0,1000,0,0);
INSERT INTO "rollups" VALUES(0,'261231-59268b9d59',0,30,1,1200,300,0,0,3600000,0,1800000);
INSERT INTO "rollups" VALUES(0,'261231-59268b9d59',0,31,1,1200,300,0,0,3600000,0,0);
INSERT INTO "rollups" VALUES(0,'261231-93e2a40c09',0,30,1,1200,300,0,0,3600000,0,1800000);
INSERT INTO "rollups" VALUES(0,'261231-93e2a40c09',0,31,1,1200,300,0,0,3600000,0,0);
INSERT INTO "rollups" VALUES(0,'claude-043a718774c5',0,40,2,54,9,3,1,96550,0,0);
INSERT INTO "rollups" VALUES(0,'codex-043a718774c5',0,41,1,9,2,3,0,0,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,2,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,3,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,5,2,2000,200,800,0,20000000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,6,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,8,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,9,2,2000,200,800,0,20000000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,10,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,12,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,13,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,14,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,15,1,1000,100,0,0,10000007,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,17,1,1000,100,0,0,0,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,19,1,0,0,0,0,0,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,20,1,0,0,0,0,0,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,22,1,9000,500,4000,1000,10000000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,23,-1,-9000,-500,-4000,-1000,-10000000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,24,1,8000,400,0,0,7000001,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,25,1,1000,100,0,0,10000000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,26,1,0,0,0,0,0,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,27,1,1000,0,0,0,1000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,29,1,900,100,0,0,1000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,33,1,800,0,0,0,1000000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,35,2,1800,200,0,0,2000000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,37,1,900,100,0,0,1000000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,38,-1,-800,0,0,0,-1000000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,39,1,800,0,0,0,900000,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,40,2,54,9,3,1,96550,0,0);
INSERT INTO "rollups" VALUES(900000,'',1773835200000,41,1,9,2,3,0,0,0,0);
INSERT INTO "rollups" VALUES(900000,'',1798758900000,30,2,2400,600,0,0,7200000,0,3600000);
INSERT INTO "rollups" VALUES(900000,'',1798758900000,31,2,2400,600,0,0,7200000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,2,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,3,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,5,2,2000,200,800,0,20000000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,6,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,8,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,9,2,2000,200,800,0,20000000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,10,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,12,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,13,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,14,1,1000,100,400,0,10000000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,15,1,1000,100,0,0,10000007,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,17,1,1000,100,0,0,0,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,19,1,0,0,0,0,0,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,20,1,0,0,0,0,0,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,22,1,9000,500,4000,1000,10000000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,23,-1,-9000,-500,-4000,-1000,-10000000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,24,1,8000,400,0,0,7000001,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,25,1,1000,100,0,0,10000000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,26,1,0,0,0,0,0,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,27,1,1000,0,0,0,1000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,29,1,900,100,0,0,1000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,33,1,800,0,0,0,1000000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,35,2,1800,200,0,0,2000000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,37,1,900,100,0,0,1000000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,38,-1,-800,0,0,0,-1000000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,39,1,800,0,0,0,900000,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,40,2,54,9,3,1,96550,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1773792000000,41,1,9,2,3,0,0,0,0);
INSERT INTO "rollups" VALUES(86400000,'',1798675200000,30,2,2400,600,0,0,7200000,0,3600000);
INSERT INTO "rollups" VALUES(86400000,'',1798675200000,31,2,2400,600,0,0,7200000,0,0);
CREATE TABLE runs (
	id TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	labels TEXT NOT NULL, 
	provider TEXT NOT NULL, 
	budgets TEXT NOT NULL, 
	engine TEXT, 
	proxied BOOLEAN NOT NULL, 
	metered BOOLEAN NOT NULL, 
	reported BOOLEAN NOT NULL, 
	bad_lines BIGINT NOT NULL, 
	conflicting_lines BIGINT NOT NULL, 
	started_ms BIGINT NOT NULL, 
	ended_ms BIGINT, parent TEXT, own_limits TEXT, lost BOOLEAN DEFAULT 0 NOT NULL, suspended BOOLEAN DEFAULT 0 NOT NULL, expires_ms BIGINT, ending TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "runs" VALUES('260318-0000000001','agrees','{"team":"core"}','openai','[]','sample',1,1,1,0,0,1773835200001,1773835200006,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "runs" VALUES('260318-0000000002','under-reported','{"team":"core"}','openai','[]','sample',1,1,1,0,0,1773835200002,1773835200006,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "runs" VALUES('260318-0000000003','bypassed','{"team":"core"}','openai','[]','sample',1,1,1,0,0,1773835200003,1773835200006,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "runs" VALUES('260318-0000000004','observed-only','{"team":"core"}','openai','[]','sample',1,1,0,0,0,1773835200004,1773835200006,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "runs" VALUES('260318-0000000005','self-reported-only','{"team":"core"}','openai','[]','sample',0,1,1,0,0,1773835200005,1773835200006,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "runs" VALUES('260318-0000000006','unmetered','{"team":"core"}','openai','[]','sample',1,0,0,0,0,1773835200006,1773835200006,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "runs" VALUES('260318-0000000007','builder','{"team":"core"}','openai','[{"scope": "agent:builder", "unit": "dollars", "window": "per_run", "limit": 100000000, "action": "block", "timezone": "UTC", "thresholds": "80,100", "webhook": null, "overdraft": 0, "contact": null}]','sample',1,1,0,2,0,1773835200006,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "runs" VALUES('260318-00000000ff','helper','{"person":"a"}','anthropic','[]','sample',1,1,0,0,0,1773835200006,NULL,'260318-0000000007',NULL,0,0,NULL,NULL);
INSERT INTO "runs" VALUES('261231-93e2a40c09','coder','{"team":"docs"}','gateway.example','[]','d213d6e363211e41',1,1,1,0,0,1798759536543,1798759538947,NULL,NULL,0,0,NULL,'stopped');
INSERT INTO "runs" VALUES('261231-59268b9d59','coder','{"team":"docs"}','gateway.example','[]','d213d6e363211e41',1,1,1,0,0,1798759539475,1798759539694,NULL,NULL,0,0,NULL,'completed');
INSERT INTO "runs" VALUES('261231-890103bca7','coder','{"team":"docs"}','gateway.example','[]',NULL,1,0,0,0,0,1798759540702,1798759541657,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "runs" VALUES('261231-3a739bac64','coder','{"person":"a","team":"docs"}','gateway.example','[]',NULL,1,0,0,0,0,1798759542360,NULL,NULL,NULL,0,1,4070995200000,NULL);
INSERT INTO "runs" VALUES('261231-e86273d161','coder','{"team":"docs"}','gateway.example','[]',NULL,1,0,0,0,0,1798759544018,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "runs" VALUES('260318-0000000033','builder','{}','openai','[]','sample',1,1,0,0,0,1773835200000,1773835200000,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "runs" VALUES('260318-0000000034','claude','{"team":"core"}','anthropic','[]','sample',1,1,0,0,0,1773835200000,1773835200000,NULL,'{"dollars": 10000000000, "billed": 1000000000}',0,0,NULL,'budget');
INSERT INTO "runs" VALUES('261231-c7494f07c8','dev','{"person":"a@example.com"}','anthropic','[]',NULL,1,0,0,0,0,1773835200000,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "runs" VALUES('claude-043a718774c5','claude','{"branch":"b","repo":"a"}','anthropic','[]','imported',0,1,0,0,0,1773835200000,1773835200000,NULL,NULL,0,0,NULL,'imported');
INSERT INTO "runs" VALUES('codex-043a718774c5','codex','{"repo":"a.test/b"}','openai','[]','imported',0,1,0,0,0,1773835200000,1773835200000,NULL,NULL,0,0,NULL,'imported');
INSERT INTO "runs" VALUES('261231-947fc9950f','','{"team":"core"}','','[]',NULL,1,0,0,0,0,1798759559340,NULL,NULL,NULL,0,0,1806535559314,NULL);
INSERT INTO "runs" VALUES('261231-fe507d6bf3','dev','{}','anthropic','[]',NULL,1,0,0,0,0,1798759561096,NULL,NULL,'{"dollars": 3000000000}',0,0,1806535561028,NULL);
INSERT INTO "runs" VALUES('260318-0000000065','builder','{}','openai','[]','sample',1,0,0,0,0,1773835200000,NULL,NULL,NULL,0,0,NULL,NULL);
CREATE TABLE "series" (
	id INTEGER NOT NULL, 
	agent TEXT NOT NULL, 
	labels TEXT NOT NULL, 
	provider TEXT NOT NULL, 
	model TEXT NOT NULL, 
	tier TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	basis TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	priced_by TEXT NOT NULL, 
	credential TEXT DEFAULT ('') NOT NULL, 
	marks TEXT DEFAULT ('') NOT NULL, 
	inherited TEXT DEFAULT ('') NOT NULL, 
	asked TEXT DEFAULT '' NOT NULL, 
	discount TEXT DEFAULT '' NOT NULL, 
	PRIMARY KEY (id), 
	CONSTRAINT series_once UNIQUE (agent, labels, provider, model, tier, kind, basis, outcome, priced_by, credential, marks, inherited, asked, discount)
);
INSERT INTO "series" VALUES(1,'agrees','{"team":"core"}','openai','large','observed','charge','hold','lost','setting','','','','','');
INSERT INTO "series" VALUES(2,'agrees','{"team":"core"}','openai','large','observed','charge','provider','ok','setting','','','','','');
INSERT INTO "series" VALUES(3,'agrees','{"team":"core"}','openai','large','self-reported','charge','','ok','setting','','','','','');
INSERT INTO "series" VALUES(4,'under-reported','{"team":"core"}','openai','large','observed','charge','hold','lost','setting','','','','','');
INSERT INTO "series" VALUES(5,'under-reported','{"team":"core"}','openai','large','observed','charge','provider','ok','setting','','','','','');
INSERT INTO "series" VALUES(6,'under-reported','{"team":"core"}','openai','large','self-reported','charge','','ok','setting','','','','','');
INSERT INTO "series" VALUES(7,'bypassed','{"team":"core"}','openai','large','observed','charge','hold','lost','setting','','','','','');
INSERT INTO "series" VALUES(8,'bypassed','{"team":"core"}','openai','large','observed','charge','provider','ok','setting','','','','','');
INSERT INTO "series" VALUES(9,'bypassed','{"team":"core"}','openai','large','self-reported','charge','','ok','setting','','','','','');
INSERT INTO "series" VALUES(10,'bypassed','{"team":"core"}','openai','large','self-reported','excess','','ok','setting','','','','','');
INSERT INTO "series" VALUES(11,'observed-only','{"team":"core"}','openai','large','observed','charge','hold','lost','setting','','','','','');
INSERT INTO "series" VALUES(12,'observed-only','{"team":"core"}','openai','large','observed','charge','provider','ok','setting','','','','','');
INSERT INTO "series" VALUES(13,'self-reported-only','{"team":"core"}','openai','large','self-reported','charge','','ok','setting','','','','','');
INSERT INTO "series" VALUES(14,'self-reported-only','{"team":"core"}','openai','large','self-reported','excess','','ok','setting','','','','','');
INSERT INTO "series" VALUES(15,'observed-only','{"team":"core"}','openai','large','observed','charge','estimate','cut','setting','','','','','');
INSERT INTO "series" VALUES(16,'observed-only','{"team":"core"}','openai','=cmd|"/c"!A1[2J
</script><img src=x onerror=alert(1)>[red]\','observed','charge','hold','lost','setting','','','','','');
INSERT INTO "series" VALUES(17,'observed-only','{"team":"core"}','openai','=cmd|"/c"!A1[2J
</script><img src=x onerror=alert(1)>[red]\','observed','charge','provider','ok','','','','','','');
INSERT INTO "series" VALUES(18,'observed-only','{"team":"core"}','openai','images','observed','charge','hold','lost','setting','','','','','');
INSERT INTO "series" VALUES(19,'observed-only','{"team":"core"}','openai','images','observed','charge','estimate','unmetered','','','','','','');
INSERT INTO "series" VALUES(20,'observed-only','{"team":"core"}','openai','large','observed','charge','none','error','','','','','','');
INSERT INTO "series" VALUES(21,'builder','{"team":"core"}','openai','large','observed','charge','hold','lost','setting','','','','','');
INSERT INTO "series" VALUES(22,'builder','{"team":"core"}','openai','large','observed','charge','provider','ok','setting','','','','','');
INSERT INTO "series" VALUES(23,'builder','{"team":"core"}','openai','large','observed','reversal','provider','ok','setting','','','','','');
INSERT INTO "series" VALUES(24,'builder','{"team":"core"}','openai','large','observed','adjustment','provider','ok','operator','','','','','');
INSERT INTO "series" VALUES(25,'builder','{"team":"core"}','openai','large','observed','charge','estimate','cut','setting','','','','','');
INSERT INTO "series" VALUES(26,'builder','{"team":"core"}','openai','large','observed','charge','none','refused','','','','','','');
INSERT INTO "series" VALUES(27,'builder','{"team":"core"}','openai','large','observed','charge','hold','pending','setting','','','','','');
INSERT INTO "series" VALUES(28,'helper','{"person":"a"}','anthropic','large','observed','charge','hold','lost','setting','','','["agent:builder", "label:team=core", "unlabelled:person:agent:builder"]','','');
INSERT INTO "series" VALUES(29,'helper','{"person":"a"}','anthropic','large','observed','charge','provider','ok','setting','','','["agent:builder", "label:team=core", "unlabelled:person:agent:builder"]','','');
INSERT INTO "series" VALUES(30,'coder','{"team":"docs"}','gateway.example','house-model','self-reported','charge','','ok','user-rate','','','','','');
INSERT INTO "series" VALUES(31,'coder','{"team":"docs"}','gateway.example','house-model','self-reported','excess','','ok','user-rate','','','','','');
INSERT INTO "series" VALUES(32,'builder','{}','openai','gpt-5','observed','charge','hold','lost','setting','','','','','');
INSERT INTO "series" VALUES(33,'builder','{}','openai','gpt-5','observed','charge','provider','ok','price-data','','','','','');
INSERT INTO "series" VALUES(34,'claude','{"team":"core"}','anthropic','large','observed','charge','hold','lost','setting','subscription','','','','');
INSERT INTO "series" VALUES(35,'claude','{"team":"core"}','anthropic','large-2026','observed','charge','provider','ok','setting','subscription','','','["large"]','');
INSERT INTO "series" VALUES(36,'claude','{"team":"core"}','anthropic','large','observed','charge','hold','lost','setting','held','','','','');
INSERT INTO "series" VALUES(37,'claude','{"team":"core"}','anthropic','large-2026','observed','charge','provider','ok','setting','held','','','["large"]','');
INSERT INTO "series" VALUES(38,'builder','{}','openai','gpt-5','observed','reversal','provider','ok','price-data','','','','','');
INSERT INTO "series" VALUES(39,'builder','{}','openai','gpt-5','observed','discount','provider','ok','price-data','','','','','10%');
INSERT INTO "series" VALUES(40,'claude','{"branch":"b","repo":"a"}','anthropic','claude-haiku-4-5','self-reported','imported','','ok','price-data','imported','','','','');
INSERT INTO "series" VALUES(41,'codex','{"repo":"a.test/b"}','openai','gpt-5','self-reported','imported','','ok','','imported','incomplete','','','');
INSERT INTO "series" VALUES(42,'builder','{}','openai','large','observed','charge','hold','lost','setting','','','','','');
CREATE TABLE series_scopes (
	name TEXT NOT NULL, 
	value TEXT NOT NULL, 
	series BIGINT NOT NULL, 
	PRIMARY KEY (name, value, series)
)
 WITHOUT ROWID

;
INSERT INTO "series_scopes" VALUES('agent:agrees','',1);
INSERT INTO "series_scopes" VALUES('agent:agrees','',2);
INSERT INTO "series_scopes" VALUES('agent:agrees','',3);
INSERT INTO "series_scopes" VALUES('agent:builder','',21);
INSERT INTO "series_scopes" VALUES('agent:builder','',22);
INSERT INTO "series_scopes" VALUES('agent:builder','',23);
INSERT INTO "series_scopes" VALUES('agent:builder','',24);
INSERT INTO "series_scopes" VALUES('agent:builder','',25);
INSERT INTO "series_scopes" VALUES('agent:builder','',26);
INSERT INTO "series_scopes" VALUES('agent:builder','',27);
INSERT INTO "series_scopes" VALUES('agent:builder','',28);
INSERT INTO "series_scopes" VALUES('agent:builder','',29);
INSERT INTO "series_scopes" VALUES('agent:builder','',32);
INSERT INTO "series_scopes" VALUES('agent:builder','',33);
INSERT INTO "series_scopes" VALUES('agent:builder','',38);
INSERT INTO "series_scopes" VALUES('agent:builder','',39);
INSERT INTO "series_scopes" VALUES('agent:builder','',42);
INSERT INTO "series_scopes" VALUES('agent:bypassed','',7);
INSERT INTO "series_scopes" VALUES('agent:bypassed','',8);
INSERT INTO "series_scopes" VALUES('agent:bypassed','',9);
INSERT INTO "series_scopes" VALUES('agent:bypassed','',10);
INSERT INTO "series_scopes" VALUES('agent:claude','',34);
INSERT INTO "series_scopes" VALUES('agent:claude','',35);
INSERT INTO "series_scopes" VALUES('agent:claude','',36);
INSERT INTO "series_scopes" VALUES('agent:claude','',37);
INSERT INTO "series_scopes" VALUES('agent:claude','',40);
INSERT INTO "series_scopes" VALUES('agent:coder','',30);
INSERT INTO "series_scopes" VALUES('agent:coder','',31);
INSERT INTO "series_scopes" VALUES('agent:codex','',41);
INSERT INTO "series_scopes" VALUES('agent:helper','',28);
INSERT INTO "series_scopes" VALUES('agent:helper','',29);
INSERT INTO "series_scopes" VALUES('agent:observed-only','',11);
INSERT INTO "series_scopes" VALUES('agent:observed-only','',12);
INSERT INTO "series_scopes" VALUES('agent:observed-only','',15);
INSERT INTO "series_scopes" VALUES('agent:observed-only','',16);
INSERT INTO "series_scopes" VALUES('agent:observed-only','',17);
INSERT INTO "series_scopes" VALUES('agent:observed-only','',18);
INSERT INTO "series_scopes" VALUES('agent:observed-only','',19);
INSERT INTO "series_scopes" VALUES('agent:observed-only','',20);
INSERT INTO "series_scopes" VALUES('agent:self-reported-only','',13);
INSERT INTO "series_scopes" VALUES('agent:self-reported-only','',14);
INSERT INTO "series_scopes" VALUES('agent:under-reported','',4);
INSERT INTO "series_scopes" VALUES('agent:under-reported','',5);
INSERT INTO "series_scopes" VALUES('agent:under-reported','',6);
INSERT INTO "series_scopes" VALUES('label:branch','b',40);
INSERT INTO "series_scopes" VALUES('label:person','a',28);
INSERT INTO "series_scopes" VALUES('label:person','a',29);
INSERT INTO "series_scopes" VALUES('label:repo','a',40);
INSERT INTO "series_scopes" VALUES('label:repo','a.test/b',41);
INSERT INTO "series_scopes" VALUES('label:team','core',1);
INSERT INTO "series_scopes" VALUES('label:team','core',2);
INSERT INTO "series_scopes" VALUES('label:team','core',3);
INSERT INTO "series_scopes" VALUES('label:team','core',4);
INSERT INTO "series_scopes" VALUES('label:team','core',5);
INSERT INTO "series_scopes" VALUES('label:team','core',6);
INSERT INTO "series_scopes" VALUES('label:team','core',7);
INSERT INTO "series_scopes" VALUES('label:team','core',8);
INSERT INTO "series_scopes" VALUES('label:team','core',9);
INSERT INTO "series_scopes" VALUES('label:team','core',10);
INSERT INTO "series_scopes" VALUES('label:team','core',11);
INSERT INTO "series_scopes" VALUES('label:team','core',12);
INSERT INTO "series_scopes" VALUES('label:team','core',13);
INSERT INTO "series_scopes" VALUES('label:team','core',14);
INSERT INTO "series_scopes" VALUES('label:team','core',15);
INSERT INTO "series_scopes" VALUES('label:team','core',16);
INSERT INTO "series_scopes" VALUES('label:team','core',17);
INSERT INTO "series_scopes" VALUES('label:team','core',18);
INSERT INTO "series_scopes" VALUES('label:team','core',19);
INSERT INTO "series_scopes" VALUES('label:team','core',20);
INSERT INTO "series_scopes" VALUES('label:team','core',21);
INSERT INTO "series_scopes" VALUES('label:team','core',22);
INSERT INTO "series_scopes" VALUES('label:team','core',23);
INSERT INTO "series_scopes" VALUES('label:team','core',24);
INSERT INTO "series_scopes" VALUES('label:team','core',25);
INSERT INTO "series_scopes" VALUES('label:team','core',26);
INSERT INTO "series_scopes" VALUES('label:team','core',27);
INSERT INTO "series_scopes" VALUES('label:team','core',28);
INSERT INTO "series_scopes" VALUES('label:team','core',29);
INSERT INTO "series_scopes" VALUES('label:team','core',34);
INSERT INTO "series_scopes" VALUES('label:team','core',35);
INSERT INTO "series_scopes" VALUES('label:team','core',36);
INSERT INTO "series_scopes" VALUES('label:team','core',37);
INSERT INTO "series_scopes" VALUES('label:team','docs',30);
INSERT INTO "series_scopes" VALUES('label:team','docs',31);
INSERT INTO "series_scopes" VALUES('unlabelled:person:agent:builder','',28);
INSERT INTO "series_scopes" VALUES('unlabelled:person:agent:builder','',29);
CREATE TABLE top_ups (
	scope TEXT NOT NULL, 
	unit TEXT NOT NULL, 
	start_ms BIGINT NOT NULL, 
	end_ms BIGINT NOT NULL, 
	amount BIGINT NOT NULL, 
	PRIMARY KEY (scope, unit, start_ms, end_ms)
);
INSERT INTO "top_ups" VALUES('agent:coder','dollars',0,90596966400000,5000000000);
CREATE TABLE transcripts (
	name TEXT NOT NULL, 
	state TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "transcripts" VALUES('claude/8d9001d3/s','{"bookmarks":{"":[545,545,3,758735362]},"memory":{"total":{"claude-haiku-4-5":[50,9,3,1,0,0]},"total_began":1.0,"gap":{"claude-haiku-4-5":[0,0,0,0,0,0]},"first_call_ms":1773835200000,"last_timestamp":"2026-03-18T12:00:00Z","place":["/a","b",""],"growth":{"added_bytes":3,"results":{"Read":3}},"last_calls":{"m1":{"claude-haiku-4-5":[9,2,3,0,0,0]}}},"unread":0}');
INSERT INTO "transcripts" VALUES('codex/rollout-1.jsonl','{"bookmarks":{"":[675,675,5,4031443384]},"memory":{"session":"s","thread":"s","origin":"s","place":["","","https://a.test/b"],"model":"gpt-5","expects_records":true,"has_records":true,"has_reply":true,"growth":{"added_bytes":4,"tools":{"c":"shell"}}},"unread":0}');
CREATE TABLE unfetched (
	reference TEXT NOT NULL, 
	call BIGINT NOT NULL, terms TEXT, 
	PRIMARY KEY (reference)
);
INSERT INTO "unfetched" VALUES('a-response',20,NULL);
CREATE INDEX entries_by_run ON entries (run, call);
CREATE UNIQUE INDEX entries_by_sequence ON entries (run, sequence) WHERE sequence IS NOT NULL;
CREATE INDEX entries_by_time ON entries (at_ms);
CREATE INDEX runs_by_agent ON runs (agent, started_ms);
CREATE INDEX runs_by_end ON runs (ended_ms);
CREATE INDEX runs_by_metered ON runs (metered, started_ms);
CREATE INDEX runs_by_parent ON runs (parent);
CREATE INDEX runs_by_start ON runs (started_ms, id);
CREATE INDEX rollups_by_series ON rollups (series, run, start_ms, grain_ms);
CREATE INDEX plan_uses_by_run ON plan_uses (run);
COMMIT;
