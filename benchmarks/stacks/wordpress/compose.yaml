# A blog: nginx, WordPress on php-fpm, MariaDB, and Redis as its object cache.
# ../make-image makes the image.
x-service: &service
  image: meshsleuth-ci-stacks
  dns: [127.0.0.1] # Only the stack's own names resolve.

services:
  nginx:
    <<: *service
    command: [nginx, -c, /nginx.conf]
    volumes: ["./nginx.conf:/nginx.conf:ro"]
    ports: ["127.0.0.1:${PORT:-8080}:80"]
    depends_on: [php]

  php:
    <<: *service
    command: [sh, -c, "php /site/seed.php && exec php-fpm8.2 --fpm-config /site/php-fpm.conf"]
    environment: {PORT: "${PORT:-8080}", QUERY_LOG: "${QUERY_LOG:-}"}
    volumes:
      - ./site:/site:ro
      - ./site/config.php:/etc/wordpress/config-default.php:ro
      - ./site/db.php:/var/lib/wordpress/wp-content/db.php:ro
      - ./site/object-cache.php:/var/lib/wordpress/wp-content/object-cache.php:ro
      - ./site/plug-in.php:/var/lib/wordpress/wp-content/mu-plugins/plug-in.php:ro
    depends_on:
      db: {condition: service_healthy}
      redis: {condition: service_started}

  db:
    <<: *service
    user: mysql
    command: [mariadbd, --defaults-file=/conf/my.cnf]
    volumes: ["./mariadb:/conf:ro"]
    healthcheck: {test: [CMD, test, -S, /tmp/mysql.sock], interval: 2s, retries: 60}

  redis:
    <<: *service
    user: redis
    command: [redis-server, --protected-mode, "no", --save, ""]
