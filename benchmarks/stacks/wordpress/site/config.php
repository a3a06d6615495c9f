<?php
const DB_HOST = 'db';
const DB_NAME = 'blog';
const DB_USER = 'blog';
const DB_PASSWORD = 'blog';
const DB_CHARSET = 'utf8mb4';

const WP_CONTENT_DIR = '/var/lib/wordpress/wp-content';
const WP_DEFAULT_THEME = 'twentytwentyone';
define('WP_HOME', 'http://127.0.0.1:' . getenv('PORT'));
const WP_SITEURL = WP_HOME;

// The only traffic is what the users cause.
const DISABLE_WP_CRON = true;
const WP_HTTP_BLOCK_EXTERNAL = true;
