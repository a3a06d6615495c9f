package java.meshsleuth;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.File;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.util.zip.CRC32;

/**
 * Takes the sidecar's requests through two files that are open and deleted. Only a process that may
 * debug this one can reach them, through /proc, and no socket is involved.
 *
 * <p>A message is its length and CRC-32, four bytes each, and then lines of tab-separated fields.
 */
final class Channel implements Runnable {
    static final Thread THREAD = new Thread(new Channel(), "meshsleuth-agent");
    private static final int ATTENTIVE_MS = 50, IDLE_MS = 500, MOST_BYTES = 1 << 20;
    private static RandomAccessFile requests, replies;

    /** The files are opened before the application runs, so that an early exit leaves none behind. */
    static void start() {
        try {
            requests = open("requests");
            replies = open("replies");
            THREAD.setDaemon(true);
            THREAD.start();
        } catch (IOException | RuntimeException error) {
            giveUp(error);
        }
    }

    @Override
    public void run() {
        try {
            RequestHandler handler = new RequestHandler();
            String last = "";
            while (true) {
                try {
                    Thread.sleep(last.isEmpty() ? IDLE_MS : ATTENTIVE_MS);
                    String request = read(requests);
                    if (request != null && !request.equals(last)) write(replies, handler.answer(last = request));
                    PointFile.writeIfDue();
                } catch (InterruptedException | OutOfMemoryError | IOException passing) {
                    // The application's troubles must not end the thread that lifts its faults.
                }
            }
        } catch (RuntimeException | LinkageError error) {
            giveUp(error);
        }
    }

    private static void giveUp(Throwable error) {
        System.err.println("meshsleuth: the sidecar cannot reach the agent: " + error);
        for (RandomAccessFile file : new RandomAccessFile[] {requests, replies}) {
            try {
                if (file != null) file.close();
            } catch (IOException closedAnyway) {
                // An open file would make the sidecar wait for answers.
            }
        }
    }

    /**
     * Not by createTempFile: it starts the security providers, and so fixes settings that the
     * application may be about to make. A private folder keeps other users from opening the file.
     */
    private static RandomAccessFile open(String role) throws IOException {
        // Docker gives even a read-only container this folder.
        File memory = new File("/dev/shm");
        File parent = memory.canWrite() ? memory : new File(System.getProperty("java.io.tmpdir"));
        String name = "meshsleuth-" + role + "-" + (System.nanoTime() & Long.MAX_VALUE);
        File folder = new File(parent, name), file = new File(folder, name);
        if (!folder.mkdir()) throw new IOException("cannot make " + folder);
        try {
            boolean isPrivate = folder.setExecutable(false, false) && folder.setExecutable(true, true);
            if (!isPrivate || !file.createNewFile()) throw new IOException("cannot make a private file in " + folder);
            return new RandomAccessFile(file, "rw");
        } finally {
            file.delete();
            folder.delete();
        }
    }

    /** Returns null while there is no whole message. */
    private static String read(RandomAccessFile file) throws IOException {
        byte[] content = new byte[(int) Math.min(file.length(), MOST_BYTES)];
        if (content.length < 8) return null;
        file.seek(0);
        file.readFully(content);
        java.nio.ByteBuffer head = java.nio.ByteBuffer.wrap(content);
        int length = head.getInt();
        boolean whole = length >= 0 && length <= content.length - 8 && head.getInt() == checksum(content, 8, length);
        return whole ? new String(content, 8, length, UTF_8) : null;
    }

    private static void write(RandomAccessFile file, String text) throws IOException {
        byte[] body = text.getBytes(UTF_8);
        file.seek(0);
        file.write(java.nio.ByteBuffer.allocate(8 + body.length).putInt(body.length).putInt(checksum(body, 0, body.length)).put(body).array());
        file.setLength(8 + body.length);
    }

    private static int checksum(byte[] bytes, int start, int length) {
        CRC32 sum = new CRC32();
        sum.update(bytes, start, length);
        return (int) sum.getValue();
    }
}
