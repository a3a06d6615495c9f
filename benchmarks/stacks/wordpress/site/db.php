<?php
// WordPress's own database class, with each call noted in the query log.
require_once '/site/query-log.php';

final class LoggedDatabase extends wpdb
{
    // It logs in, sets the character set twice, reads and sets the SQL mode, and picks the database.
    private const CONNECTING = ['connect', 'SET', 'SET', 'SELECT', 'SET', 'USE'];

    public function db_connect($allow_bail = true)
    {
        return QueryLog::around('db', self::CONNECTING, fn () => parent::db_connect($allow_bail));
    }

    public function query($query)
    {
        return QueryLog::around('db', [strtok($query, " \t\n")], fn () => parent::query($query));
    }
}

if (getenv('QUERY_LOG')) {
    $wpdb = new LoggedDatabase(DB_USER, DB_PASSWORD, DB_NAME, DB_HOST);
}
