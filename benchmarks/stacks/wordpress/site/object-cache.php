<?php
// An object cache that keeps options and transients in Redis, and the rest for one request, so
// that every page uses both Redis and MariaDB. An error from Redis ends the request.
require_once '/site/query-log.php';
require_once ABSPATH . WPINC . '/class-wp-object-cache.php';

final class RedisObjectCache extends WP_Object_Cache
{
    private const SHARED_GROUPS = ['options', 'transient'];
    private ?Redis $redis = null;

    public function send(string $command, ...$arguments): mixed
    {
        if (!$this->redis) {
            $this->redis = new Redis();
            $this->redis->connect('redis');
        }
        return QueryLog::around('redis', [$command], fn () => $this->redis->rawCommand($command, ...$arguments));
    }

    public function get($key, $group = 'default', $force = false, &$found = null)
    {
        $value = parent::get($key, $group, $force, $found);
        if (!$found && in_array($group, self::SHARED_GROUPS) && $stored = $this->send('GET', "$group:$key")) {
            $found = parent::set($key, $value = unserialize($stored), $group);
        }
        return $value;
    }

    public function set($key, $data, $group = 'default', $expire = 0)
    {
        if (in_array($group, self::SHARED_GROUPS)) {
            $this->send('SETEX', "$group:$key", $expire ?: DAY_IN_SECONDS, serialize($data));
        }
        return parent::set($key, $data, $group);
    }

    public function delete($key, $group = 'default', $deprecated = false)
    {
        if (in_array($group, self::SHARED_GROUPS)) {
            $this->send('DEL', "$group:$key");
        }
        return parent::delete($key, $group);
    }

    public function flush()
    {
        $this->send('FLUSHDB');
        return parent::flush();
    }
}

function wp_cache_init() { $GLOBALS['wp_object_cache'] = new RedisObjectCache(); }
function wp_cache_get($key, $group = '', $force = false, &$found = null) { return $GLOBALS['wp_object_cache']->get($key, $group, $force, $found); }
function wp_cache_add(...$arguments) { return $GLOBALS['wp_object_cache']->add(...$arguments); }
function wp_cache_set(...$arguments) { return $GLOBALS['wp_object_cache']->set(...$arguments); }
function wp_cache_replace(...$arguments) { return $GLOBALS['wp_object_cache']->replace(...$arguments); }
function wp_cache_delete(...$arguments) { return $GLOBALS['wp_object_cache']->delete(...$arguments); }
function wp_cache_flush() { return $GLOBALS['wp_object_cache']->flush(); }
function wp_cache_close() { return true; }
function wp_cache_add_global_groups($groups) {}
function wp_cache_add_non_persistent_groups($groups) {}
