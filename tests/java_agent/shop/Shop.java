import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;

/** A service with a database. It copes with a missing discount, but not with missing orders. */
public class Shop {
    private static final AtomicLong SERVED = new AtomicLong();
    private static Connection database;

    public static void main(String[] arguments) throws Exception {
        System.setProperty("sun.net.httpserver.nodelay", "true");
        // Debian's H2 needs Java 11.
        boolean isOld = System.getProperty("java.version").startsWith("1.");
        Class.forName(isOld ? "org.hsqldb.jdbcDriver" : "org.h2.Driver");
        database = DriverManager.getConnection(isOld ? "jdbc:hsqldb:mem:shop" : "jdbc:h2:mem:shop", "sa", "");
        database.createStatement().execute("create table orders (cents int)");
        for (int cents = 1; cents <= 50; cents++) {
            database.createStatement().execute("insert into orders values (" + cents + ")");
        }
        HttpServer server = HttpServer.create(new InetSocketAddress(Integer.parseInt(arguments[0])), 128);
        server.createContext("/orders", exchange -> {
            try {
                int total = sumOrders();
                send(exchange, 200, "{\"total\": " + (total - discount()) + "}");
                SERVED.incrementAndGet();
            } catch (SQLException error) {
                send(exchange, 500, error.toString());
            }
        });
        server.createContext("/metrics", exchange -> send(exchange, 200,
                "# TYPE shop_orders_total counter\nshop_orders_total " + SERVED + "\n"
                + "# TYPE shop_stock gauge\nshop_stock{shelf=\"a\"} 3\nshop_stock{shelf=\"b\"} 4\n"));
        server.setExecutor(Executors.newFixedThreadPool(4));
        server.start();
    }

    static int sumOrders() throws SQLException {
        try (Statement query = database.createStatement();
                ResultSet rows = query.executeQuery("select sum(cents) from orders")) {
            rows.next();
            return rows.getInt(1);
        }
    }

    static int discount() {
        try {
            return fetchDiscount();
        } catch (IOException error) {
            return 0;
        }
    }

    static int fetchDiscount() throws IOException, IllegalStateException {
        return 75;
    }

    static void refund() throws IOException {
        throw new IOException("no request leads here");
    }

    private static void send(HttpExchange exchange, int status, String text) {
        try {
            byte[] body = text.getBytes("UTF-8");
            exchange.sendResponseHeaders(status, body.length);
            exchange.getResponseBody().write(body);
        } catch (IOException callerLeft) {
            // Nobody is waiting for this answer.
        } finally {
            exchange.close();
        }
    }
}
