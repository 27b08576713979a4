//! The tables that the recorded queries read.

use strongroom_tests::TestJob;

/// Each table's name, owner, columns and rows.
pub(super) const TABLES: [(&str, &str, &str, &str); 7] = [
    (
        "nums",
        "a",
        "id int not null; i int; j int; h smallint; b bigint; d decimal(9,2); f double precision",
        "1,7,2,3,10000000000,2.50,2.5\n2,-7,2,-3,-7,-2.50,-3.5\n3,0,0,0,0,0,0\n\
         4,5,0,1,5,1234.57,0.1\n5,,3,,,,\n",
    ),
    (
        "edges",
        "b",
        "h smallint; i int; b bigint; d9 decimal(9,0); d18 decimal(18,4); d38 decimal(38,0); \
         tiny decimal(38,38); f double precision",
        "32767,2147483647,9223372036854775807,999999999,99999999999999.9999,\
         99999999999999999999999999999999999999,0.99999999999999999999999999999999999999,1e308\n\
         -32768,-2147483648,-9223372036854775808,-999999999,-99999999999999.9999,\
         -99999999999999999999999999999999999999,-0.00000000000000000000000000000000000001,1e-300\n",
    ),
    (
        "words",
        "b",
        "id int not null; s varchar(20); p varchar(5); n int",
        "1,hello wORLD,l,2\n2,Żółć éa-ñu,é,-2\n3,日本語,本,0\n4,\" a,b,,c \",\",\",4\n\
         5,50%_off\\x,%,30\n6,,a,1\n7,abab,,\n",
    ),
    (
        "times",
        "a",
        "id int not null; d date; t timestamp; n int",
        "1,2024-01-31,2024-01-31 23:59:59.999999,1\n2,2024-02-29,2000-02-29 12:30:00,12\n\
         3,1900-03-31,1969-12-31 23:00:00.5,-1\n4,2021-01-03,2018-12-31 00:00:00,-14\n5,,,0\n",
    ),
    ("truths", "b", "p boolean; q boolean", "t,t\nt,f\nt,\nf,t\nf,f\nf,\n,t\n,f\n,\n"),
    (
        "sales",
        "a",
        "id int not null; shop varchar(5); item varchar(5) not null; qty int; price decimal(7,2); \
         sold date",
        "1,north,tea,2,3.50,2024-01-01\n2,north,tea,2,4.00,2024-01-02\n\
         3,north,jam,5,2.25,2024-01-02\n4,north,jam,,9.99,2024-02-01\n\
         5,south,tea,1,3.50,2024-01-31\n6,south,oil,8,,2024-02-29\n7,,oil,3,7.00,\n\
         8,west,tea,,,2024-03-31\n",
    ),
    ("shops", "b", "shop varchar(8); size decimal(20,3)", "north,2\nsouth,2.5\neast,0\n,5\n"),
];

pub(super) fn create_job() -> TestJob {
    let mut job = TestJob::new("name = 'answers'\nparties = ['a', 'b']\n");
    for (name, owner, columns, rows) in TABLES {
        job.contract += &format!("[tables.{name}]\nfrom = ['{owner}']\n[tables.{name}.columns]\n");
        let mut header = Vec::new();
        for (column, ty) in columns.split("; ").map(|column| column.split_once(' ').unwrap()) {
            job.contract += &format!("{column} = '{ty}'\n");
            header.push(column);
        }
        job = job.with_csv(name, format!("{}\n{rows}", header.join(",")));
    }
    job
}
