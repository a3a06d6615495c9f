"""pika, php-amqplib, and the tools of rabbitmq-c."""

import subprocess
import warnings

import pika

from tests.support.brokers import PASSWORD, USER, run_php
from tests.support.harness import require


def url(port, password=PASSWORD, vhost="%2F"):
    return f"amqp://{USER}:{password}@127.0.0.1:{port}/{vhost}"


def connect(port, **login):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return pika.BlockingConnection(pika.URLParameters(url(port, **login)))


def fill(port, queue, *bodies):
    with connect(port) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare(queue)
        for body in bodies:
            channel.basic_publish("", queue, body)


def depth(port, queue):
    with connect(port) as connection:
        return connection.channel().queue_declare(queue).method.message_count


def tool(name, port, *arguments, **login):
    command = [require(f"amqp-{name}"), f"--url={url(port, **login)}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def php(port, code):
    """The code finds a channel in `$channel`. Return what it prints, or its exception."""
    library = r"PhpAmqpLib\Connection\AMQPStreamConnection"
    script = f"""
        function message($body) {{ return new PhpAmqpLib\\Message\\AMQPMessage($body); }}
        try {{
            $connection = new {library}('127.0.0.1', {port}, '{USER}', '{PASSWORD}',
                connection_timeout: 30, read_write_timeout: 30);
            $channel = $connection->channel();
            {code}
            $connection->close();
        }} catch (Exception $error) {{ echo $error->getCode(), ' ', $error->getMessage(); }}"""
    return run_php(script, needs=library)
