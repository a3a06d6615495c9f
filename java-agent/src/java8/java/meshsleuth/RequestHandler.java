package java.meshsleuth;

import java.lang.management.*;
import java.util.*;

/** Answers one request: it takes over the rules, and reports hits, counters and, if asked, points. */
final class RequestHandler {
    private Map<String, Fault> faults = new HashMap<>();
    private boolean wasActive;

    String answer(String request) {
        StringBuilder reply = new StringBuilder();
        Map<String, Fault> before = faults;
        Map<String, List<Fault>> byPoint = new HashMap<>();
        faults = new HashMap<>();
        for (String line : request.split("\n")) {
            String[] field = line.split("\t");
            if (field[0].equals("request")) line(reply, "reply", field[1]);
            if (field[0].equals("list")) list(reply);
            if (!field[0].equals("rule")) continue;
            // rule, id, point, milliseconds left, rate, most hits, delay, jitter, seed
            Fault fault = before.containsKey(field[1]) ? before.get(field[1]) : new Fault(
                    Double.parseDouble(field[4]), Long.parseLong(field[5]),
                    Double.parseDouble(field[6]), Double.parseDouble(field[7]), Long.parseLong(field[8]));
            faults.put(field[1], fault.lasting(Long.parseLong(field[3])));
            byPoint.computeIfAbsent(field[2], name -> new ArrayList<>()).add(fault);
        }
        for (Point point : wasActive || !byPoint.isEmpty() ? Point.all() : new Point[0]) {
            point.faults = byPoint.containsKey(point.name) ? byPoint.get(point.name).toArray(new Fault[0]) : null;
        }
        wasActive = !byPoint.isEmpty();
        before.putAll(faults);
        before.forEach((id, fault) -> line(reply, "hits", id, fault.hits()));
        for (Calls kind : Calls.KINDS) {
            if (kind.calls.sum() == 0) continue;
            line(reply, "total", kind.name + "_calls", kind.calls.sum());
            line(reply, "total", kind.name + "_errors", kind.errors.sum());
            line(reply, "total", kind.name + "_busy_ms", kind.nanos.sum() / 1e6);
        }
        try {
            Runtime runtime = Runtime.getRuntime();
            line(reply, "level", "heap_used_bytes", runtime.totalMemory() - runtime.freeMemory());
            line(reply, "level", "heap_committed_bytes", runtime.totalMemory());
            addManaged(reply);
        } catch (LinkageError trimmedRuntime) {
            // It has no java.management. The sidecar reads what it can from the JVM's own file.
        }
        return reply.toString();
    }

    private static void addManaged(StringBuilder reply) {
        long collections = 0, collectingMs = 0, survivingBytes = 0;
        for (GarbageCollectorMXBean collector : ManagementFactory.getGarbageCollectorMXBeans()) {
            collections += Math.max(0, collector.getCollectionCount());
            collectingMs += Math.max(0, collector.getCollectionTime());
        }
        for (MemoryPoolMXBean pool : ManagementFactory.getMemoryPoolMXBeans()) {
            if (pool.getType() != MemoryType.HEAP) continue;
            // Young collections add to the old generation, and do not update its figure.
            boolean old = pool.getName().contains("Old") || pool.getName().toLowerCase().contains("tenured");
            MemoryUsage usage = old ? pool.getUsage() : pool.getCollectionUsage();
            survivingBytes += usage == null ? 0 : usage.getUsed();
        }
        line(reply, "total", "gc_collections", collections);
        line(reply, "total", "gc_ms", collectingMs);
        line(reply, "level", "heap_after_gc_bytes", survivingBytes);
        line(reply, "level", "loaded_classes", ManagementFactory.getClassLoadingMXBean().getLoadedClassCount());
        line(reply, "level", "threads", ManagementFactory.getThreadMXBean().getThreadCount());
    }

    private static void list(StringBuilder reply) {
        for (Point point : Point.all()) {
            if (point.live && point.isChecked()) line(reply, "point", point.name, point.reached.sum(), point.injected.get(), point.problem);
        }
        Weaver.SKIPPED.forEach((name, reason) -> line(reply, "skipped", name, reason));
    }

    private static void line(StringBuilder reply, String kind, Object... fields) {
        reply.append(kind);
        for (Object field : fields) reply.append('\t').append(field.toString().replace('\t', ' ').replace('\n', ' '));
        reply.append('\n');
    }
}
