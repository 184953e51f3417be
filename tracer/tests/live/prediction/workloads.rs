//! The workloads that predictions are checked on. A step is SQL, or arguments for pgbench.

pub(super) struct Workload {
    pub name: &'static str,
    /// Makes the data that the standby starts with.
    pub load: &'static [&'static str],
    /// Writes the WAL that it replays.
    pub work: &'static [&'static str],
}

const ACCOUNTS: &str = "pgbench -iq -s2";
/// Row by row. A bulk load would leave empty pages at the end, which a standby has only from a base backup.
const ORDERS: &str = "create table t (id int, a int, b int, c text, d int, pad text);
                      insert into t select id, hashint4(id), hashint4(-id) % 5000, md5(id::text), id / 100,
                      repeat('x', 80) from generate_series(1, 120000) id";
const KEY: &str = "alter table t add primary key (id)";
const MORE_ORDERS: &str = "insert into t select id, hashint4(id), hashint4(-id) % 5000, md5(id::text), id / 100, 'y' \
                           from generate_series(200001, 220000) id";

pub(super) static ALL: [Workload; 20] = [
    Workload {
        name: "update",
        load: &[ACCOUNTS],
        work: &["update pgbench_accounts set abalance = 1 where aid % 20 = 0"],
    },
    Workload { name: "pgbench", load: &[ACCOUNTS], work: &["pgbench -n -c4 -t1500 -Mprepared --random-seed=7"] },
    Workload {
        name: "checkpoints",
        load: &[ACCOUNTS],
        work: &[
            "pgbench -nN -t1500 --random-seed=1",
            "checkpoint",
            "update pgbench_accounts set abalance = 2 where aid % 70 = 0",
            "checkpoint",
            "pgbench -nN -t1500 --random-seed=2",
            "vacuum pgbench_accounts",
        ],
    },
    Workload {
        name: "many-indexes",
        load: &[
            ORDERS,
            KEY,
            "create index on t (a); create index on t (b); create index on t (c); create index on t (d, a)",
            "create index on t (b, c)",
        ],
        work: &["update t set a = a / 2 where id % 12 = 0", MORE_ORDERS],
    },
    Workload {
        name: "gin",
        load: &[
            ORDERS,
            "create index on t using gin ((array[b, d, id % 7])) with (gin_pending_list_limit = 256)",
            "create index on t using gin ((array[a % 30000])) with (fastupdate = off)",
        ],
        work: &[MORE_ORDERS, "delete from t where id % 9 = 0", "vacuum t"],
    },
    Workload {
        name: "gist-spgist",
        load: &[ORDERS, "create index on t using gist (point(a, b)); create index on t using spgist (c)"],
        work: &[MORE_ORDERS, "delete from t where id % 9 = 0", "vacuum t"],
    },
    Workload {
        name: "hash-brin",
        load: &[
            ORDERS,
            "create index on t using hash (a); create index on t using brin (a, d) with (pages_per_range = 2)",
        ],
        work: &[MORE_ORDERS, "update t set d = -d where id % 31 = 0", "vacuum t"],
    },
    Workload {
        name: "toast",
        load: &[
            "create table t (id int primary key, body text); alter table t alter body set storage external",
            "insert into t select id, repeat(md5(id::text), 200) from generate_series(1, 3000) id",
            "vacuum t",
        ],
        work: &[
            "update t set body = body || 'x' where id % 3 = 0",
            "delete from t where id % 7 = 0",
            "vacuum t",
            "update t set body = body || 'y' where id % 5 = 0",
        ],
    },
    Workload {
        name: "copy",
        load: &[ORDERS, KEY, "create index on t (a)", "delete from t where id % 4000 < 1500", "vacuum t"],
        work: &[
            "copy t (id, a) from program 'seq 200001 290000 | awk ''{print $1, $1 * 7919 % 1000003}''' (delimiter ' ')",
            "create table u (n int); copy u from program 'seq 200000' (freeze)",
        ],
    },
    Workload {
        name: "index-builds",
        load: &[ORDERS],
        work: &[
            "create index on t (a)",
            "create index concurrently on t (c)",
            "create index on t using hash (b) where id < 30000",
            "create index on t using gin ((array[b]))",
            "update t set a = 1 where id % 40 = 0",
            "reindex table t",
            "update t set a = 2 where id % 41 = 0",
        ],
    },
    Workload {
        name: "truncating-vacuum",
        load: &[ORDERS, KEY, "create index on t (a)", "vacuum t"],
        work: &["delete from t where id > 50000 or id % 50 = 0", "vacuum t", MORE_ORDERS, "vacuum freeze t"],
    },
    Workload {
        name: "ddl",
        load: &[ORDERS, KEY, "create table u as table t", "create table v as table t limit 40000"],
        work: &[
            "update u set a = 0 where id % 30 = 0",
            "truncate u; insert into u table t limit 20000",
            "update t set a = 0 where id % 30 = 0",
            "vacuum full t",
            "update t set a = 1 where id % 31 = 0",
            "alter table v alter a type bigint",
            "drop table u",
            "begin; create table w as table v; rollback",
            "do $$ begin for n in 1..60 loop execute format('create table p%s (n serial primary key)', n);
                 execute format('insert into p%s select from generate_series(1, 300)', n); end loop; end $$",
            "create database logged",
            "drop database logged",
            "delete from t where id % 11 = 0",
        ],
    },
    Workload {
        name: "subtransactions",
        load: &[ORDERS, KEY, "vacuum t"],
        work: &["do $$ begin for n in 1..6000 loop begin update t set b = n where id = abs(hashint4(n)) % 120000;
                     perform 1 / (n % 10); exception when division_by_zero then null; end; end loop; end $$"],
    },
    Workload {
        name: "reads-and-locks",
        load: &[ORDERS, KEY, "create table u (id int references t)", "update t set b = 0 where id % 3 = 0"],
        work: &[
            "select count(*) from t where id between 1 and 60000",
            "insert into u select abs(hashint4(n)) % 120000 + 1 from generate_series(1, 3000) n",
            "select count(*) from (select from t where id % 100 = 0 for update) locked",
        ],
    },
    Workload {
        name: "freeze",
        load: &["pgbench -iq -s2 -IdtGp"],
        work: &["vacuum freeze pgbench_accounts"],
    },
    Workload {
        name: "sparse",
        load: &[
            "create table t (id int primary key, n int, pad text) with (fillfactor = 10)",
            "insert into t select id, 0, repeat('w', 790) from generate_series(1, 6000) id",
            "vacuum t",
        ],
        work: &[
            "update t set n = 1 where id < 2000 and hashint4(id) % 3 <> 0",
            "update t set n = 2 where id between 2000 and 4000 and hashint4(id) % 4 = 0",
            "do $$ begin for k in reverse 6000..4000 loop update t set n = 3 where id = k; end loop; end $$",
        ],
    },
    Workload {
        name: "refill",
        load: &[ORDERS, KEY, "delete from t where id % 20000 < 9000", "vacuum t"],
        work: &["insert into t select id, 0, 0, 'c', 0, repeat('z', 110) from generate_series(200001, 270000) id"],
    },
    Workload {
        name: "queue",
        load: &[ORDERS, KEY],
        work: &[
            "delete from t where id < 30000",
            "vacuum t",
            MORE_ORDERS,
            "delete from t where id < 60000",
            "vacuum t",
            "checkpoint",
            "update t set id = id + 300000 where id between 60000 and 100000",
        ],
    },
    Workload {
        name: "partitions",
        load: &[
            "create table t (id int primary key, n int, pad text) partition by hash (id)",
            "do $$ begin for n in 0..149 loop
                 execute format('create table t%s partition of t for values with (modulus 150, remainder %s)', n, n);
             end loop; end $$",
            "insert into t select id, 0, repeat('p', 100) from generate_series(1, 150000) id",
            "vacuum t",
        ],
        work: &["update t set n = 1 where id % 10 = 0", "vacuum t"],
    },
    Workload {
        name: "prepared-and-rolled-back",
        load: &[ORDERS, KEY, "create sequence s", "vacuum t"],
        work: &[
            "begin; update t set b = nextval('s') where id % 45 = 0; prepare transaction 'p'",
            "begin; delete from t where id % 45 = 1; rollback",
            "commit prepared 'p'",
            "insert into t (id) select abs(hashint4(n)) % 140000 from generate_series(1, 9000) n group by 1
             on conflict (id) do update set b = 0",
        ],
    },
];

/// A table of two files. It is sparse, so that it is quick to make.
pub(super) static PAST_ONE_FILE: Workload = Workload {
    name: "past-one-file",
    load: &[
        "create table t (id int primary key, n int, pad text) with (fillfactor = 10)",
        "insert into t select id, 0, repeat('w', 790) from generate_series(1, 140000) id",
        "vacuum t",
    ],
    work: &[
        "update t set n = 1 where id between 120000 and 136000",
        "update t set n = 2 where id in (select abs(hashint4(n)) % 140000 from generate_series(1, 4000) n)",
    ],
};
