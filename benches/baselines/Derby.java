import java.sql.CallableStatement;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.StringJoiner;

/** Loads CSV files into an in-memory Derby database and runs a query: SQL (TABLE COLUMNS FILE)... */
class Main {
    public static void main(String[] arguments) throws SQLException {
        Connection database = DriverManager.getConnection("jdbc:derby:memory:peer;create=true");
        long started = System.nanoTime();
        // The last two arguments: append to the table, and skip one header line.
        CallableStatement load = database.prepareCall(
            "CALL SYSCS_UTIL.SYSCS_IMPORT_TABLE_BULK(NULL, ?, ?, NULL, NULL, NULL, 0, 1)");
        for (int index = 1; index < arguments.length; index += 3) {
            String table = arguments[index];
            database.createStatement().execute("CREATE TABLE " + table + " (" + arguments[index + 1] + ")");
            load.setString(1, table.toUpperCase(java.util.Locale.ROOT));
            load.setString(2, arguments[index + 2]);
            load.execute();
        }

        ResultSet rows = database.createStatement().executeQuery(arguments[0]);
        int columns = rows.getMetaData().getColumnCount();
        for (boolean header = true; header || rows.next(); header = false) {
            StringJoiner line = new StringJoiner(",");
            for (int index = 1; index <= columns; index++) {
                line.add(header ? rows.getMetaData().getColumnLabel(index) : rows.getString(index));
            }
            System.out.println(line);
        }
        System.err.println("seconds: " + (System.nanoTime() - started) / 1e9);
    }
}
