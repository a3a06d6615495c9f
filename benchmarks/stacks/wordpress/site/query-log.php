<?php
// Write down each request's own calls to MariaDB and Redis, in $QUERY_LOG.
//
// A line holds the request's trace id, and [server, verb, start, end] for each call, on the
// monotonic clock. Nothing is added to what goes over the network.

final class QueryLog
{
    private static array $calls = [];

    public static function around(string $server, array $verbs, callable $call): mixed
    {
        $start = hrtime(true) / 1e9;
        $result = $call();
        foreach ($verbs as $verb) {
            self::$calls[] = [$server, $verb, $start, hrtime(true) / 1e9];
        }
        return $result;
    }

    public static function write(): void
    {
        $line = ['trace' => substr($_SERVER['HTTP_TRACEPARENT'] ?? '', 3, 32), 'calls' => self::$calls];
        file_put_contents(getenv('QUERY_LOG'), json_encode($line) . "\n", FILE_APPEND);
    }
}

if (getenv('QUERY_LOG') && PHP_SAPI !== 'cli') {
    // Registered at shutdown, so that it runs after WordPress's own last calls.
    register_shutdown_function(fn () => register_shutdown_function(QueryLog::write(...)));
}
