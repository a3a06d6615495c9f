<?php
/**
 * Plugin Name: A view counter, and bugs that are off until /tmp/defect-NAME exists
 */

function has_defect(string $name): bool
{
    return file_exists("/tmp/defect-$name");
}

// The stack is closed: no mail, and no request of WordPress's own.
add_filter('pre_wp_mail', '__return_false');
add_filter('pre_http_request', fn () => new WP_Error('closed', 'This site makes no requests.'));

add_action('init', function () {
    foreach ([401, 404, 429] as $status) {
        if (has_defect("status_$status")) {
            http_response_code($status);
            exit;
        }
    }
});

add_action('template_redirect', function () {
    if (is_single()) {
        $key = 'views_' . get_the_ID();
        set_transient($key, get_transient($key) + 1, HOUR_IN_SECONDS);
    }
    if (is_search() && has_defect('holds_workers')) {
        sleep(6);
    }
});

add_action('get_footer', function () {
    global $wpdb;
    if (!is_single()) {
        return;
    }
    $likeness = has_defect('slow_query')
        ? 'SOUNDEX(a.post_content) = SOUNDEX(b.post_content) AND a.ID < 200'
        : 'a.ID = 101 AND b.ID = 102';
    echo $wpdb->get_var("SELECT COUNT(*) FROM $wpdb->posts a JOIN $wpdb->posts b ON $likeness"), ' related';
    foreach (has_defect('n_plus_one') ? range(101, 300) : [] as $id) {
        $wpdb->get_var("SELECT meta_value FROM $wpdb->postmeta WHERE post_id = $id AND meta_key = 'rating'");
    }
    if (has_defect('fatal_error')) {
        flush();
        render_share_buttons();
    }
});
