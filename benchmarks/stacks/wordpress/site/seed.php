<?php
// Install WordPress and write its posts, once.
const WP_INSTALLING = true;
$_SERVER['HTTP_HOST'] = '127.0.0.1';
require '/usr/share/wordpress/wp-load.php';
require ABSPATH . 'wp-admin/includes/upgrade.php';

if (is_blog_installed()) {
    exit;
}
wp_install('A blog', 'editor', 'editor@blog.test', false, user_password: 'editor');
update_option('show_avatars', false);
$wp_rewrite->set_permalink_structure('/posts/%post_id%');
flush_rewrite_rules(false);
foreach (range(101, 300) as $id) {
    wp_insert_post([
        'import_id' => $id,
        'post_author' => 1,
        'post_status' => 'publish',
        'post_title' => "Post $id",
        'post_content' => str_repeat("A sentence in post $id. ", 40),
    ]);
}
wp_cache_flush();
