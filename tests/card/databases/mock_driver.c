/* An ODBC driver for an unknown product. Each table has one REAL column `n` with the values 1 to
 * ROW_COUNT. The table's name selects what happens at FAULT_ROW, in the middle of a block:
 *
 *   by_status      The row's status is SQL_ROW_ERROR, and the result ends.
 *   by_diagnostic  An error record is posted, and the result ends.
 *   warning        A warning record is posted, and the result continues.
 *   granted        Nothing, but `SELECT *` is denied.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROW_COUNT = 6000, FAULT_ROW = 5000 };
enum { SUCCESS = 0, SUCCESS_WITH_INFO = 1, NO_DATA = 100, ERROR = -1 };
enum { ROW_SUCCESS = 0, ROW_ERROR = 5, REAL = 7, C_DOUBLE = 8, DESC_NAME = 1011, DBMS_NAME = 17 };
enum { IDENTIFIER_QUOTE_CHAR = 29, DRIVER_ODBC_VER = 77 };
enum { ROW_STATUS_PTR = 25, ROWS_FETCHED_PTR = 26, ROW_ARRAY_SIZE = 27 };

typedef struct {
    char sql[256];
    const char *state;
    long next_value;
    double *values;
    long *indicators;
    unsigned short *statuses;
    unsigned long *fetched_count;
    unsigned long array_size;
} Handle;

static short copy_text(const char *text, char *buffer, short capacity, short *length) {
    if (buffer) snprintf(buffer, capacity, "%s", text);
    if (length) *length = strlen(text);
    return SUCCESS;
}

short SQLAllocHandle(short type, void *parent, Handle **handle) {
    *handle = calloc(1, sizeof(Handle));
    return SUCCESS;
}

short SQLFreeHandle(short type, Handle *handle) {
    free(handle);
    return SUCCESS;
}

short SQLSetEnvAttr(void *environment, int attribute, void *value, int length) { return SUCCESS; }
short SQLSetConnectAttr(void *connection, int attribute, void *value, int length) { return SUCCESS; }
short SQLDisconnect(void *connection) { return SUCCESS; }
short SQLEndTran(short type, void *handle, short completion) { return SUCCESS; }
short SQLFreeStmt(void *statement, unsigned short option) { return SUCCESS; }

short SQLDriverConnect(void *connection, void *window, char *input, short input_length,
                       char *output, short capacity, short *length, unsigned short completion) {
    return copy_text("", output, capacity, length);
}

short SQLGetInfo(void *connection, unsigned short type, char *value, short capacity, short *length) {
    if (type == DBMS_NAME) return copy_text("Mock", value, capacity, length);
    if (type == IDENTIFIER_QUOTE_CHAR) return copy_text("\"", value, capacity, length);
    if (type == DRIVER_ODBC_VER) return copy_text("03.80", value, capacity, length);
    return ERROR;
}

short SQLExecDirect(Handle *statement, char *sql, int length) {
    snprintf(statement->sql, sizeof statement->sql, "%.*s", length, sql);
    statement->next_value = 1;
    statement->state = strstr(statement->sql, "* FROM \"granted\"") ? "42000" : NULL;
    return statement->state ? ERROR : SUCCESS;
}

short SQLNumResultCols(void *statement, short *count) {
    *count = 1;
    return SUCCESS;
}

short SQLColAttribute(void *statement, unsigned short column, unsigned short field, char *text,
                      short capacity, short *length, long *number) {
    if (field == DESC_NAME) return copy_text("n", text, capacity, length);
    *number = REAL;
    return SUCCESS;
}

short SQLSetStmtAttr(Handle *statement, int attribute, void *value, int length) {
    if (attribute == ROW_STATUS_PTR) statement->statuses = value;
    if (attribute == ROWS_FETCHED_PTR) statement->fetched_count = value;
    if (attribute == ROW_ARRAY_SIZE) statement->array_size = (unsigned long)value;
    return SUCCESS;
}

short SQLBindCol(Handle *statement, unsigned short column, short type, void *values, long length,
                 long *indicators) {
    statement->values = values;
    statement->indicators = indicators;
    return type == C_DOUBLE ? SUCCESS : ERROR;
}

short SQLFetch(Handle *statement) {
    short result = SUCCESS;
    unsigned long row = 0;
    statement->state = NULL;
    for (; row < statement->array_size && statement->next_value <= ROW_COUNT; row++) {
        if (statement->statuses) statement->statuses[row] = ROW_SUCCESS;
        if (statement->next_value == FAULT_ROW) {
            result = SUCCESS_WITH_INFO;
            if (strstr(statement->sql, "warning")) statement->state = "01000";
            if (strstr(statement->sql, "by_diagnostic")) statement->state = "HY008";
            if (strstr(statement->sql, "by_status") && statement->statuses)
                statement->statuses[row] = ROW_ERROR;
            if (strstr(statement->sql, "by_")) {
                statement->next_value = ROW_COUNT + 1;
                break;
            }
        }
        statement->values[row] = statement->next_value++;
        statement->indicators[row] = sizeof(double);
    }
    *statement->fetched_count = row;
    return row ? result : NO_DATA;
}

short SQLGetDiagRec(short type, Handle *handle, short number, char *state, int *native_error,
                    char *message, short capacity, short *length) {
    if (number > 1 || !handle->state) return NO_DATA;
    strcpy(state, handle->state);
    *native_error = 0;
    return copy_text("mock diagnostic", message, capacity, length);
}

short SQLGetDiagField(short type, void *handle, short number, short field, void *value,
                      short capacity, short *length) {
    return NO_DATA;
}
