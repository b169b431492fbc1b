import com.espertech.esper.common.client.EPCompiled;
import com.espertech.esper.common.client.configuration.Configuration;
import com.espertech.esper.compiler.client.CompilerArguments;
import com.espertech.esper.compiler.client.EPCompilerProvider;
import com.espertech.esper.runtime.client.EPEventService;
import com.espertech.esper.runtime.client.EPRuntime;
import com.espertech.esper.runtime.client.EPRuntimeProvider;
import java.io.BufferedReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/** Arguments: the EPL, the rounds, then a file of roads and one of readings for each thread. Prints problems, then seconds. */
public class Replay {
    public static void main(String[] args) throws Exception {
        Configuration config = new Configuration();
        config.getRuntime().getThreading().setInternalTimerEnabled(false);
        config.getRuntime().getThreading().setInsertIntoDispatchPreserveOrder(false);
        config.getRuntime().getThreading().setListenerDispatchPreserveOrder(false);
        config.getRuntime().getExecution().setDisableLocking(true);
        String epl = Files.readString(Path.of(args[0]));
        EPCompiled compiled = EPCompilerProvider.getCompiler().compile(epl, new CompilerArguments(config));
        var pool = Executors.newCachedThreadPool();
        StringBuilder found = new StringBuilder();
        double seconds = 0;
        for (int round = 0; round < Integer.parseInt(args[1]); round++) {
            long start = System.nanoTime();
            List<Future<String>> parts = new ArrayList<>();
            for (int i = 2; i < args.length; i += 2) {
                EPRuntime runtime = EPRuntimeProvider.getRuntime(round + "-" + i, config);
                Path roads = Path.of(args[i]), readings = Path.of(args[i + 1]);
                parts.add(pool.submit(() -> replay(runtime, compiled, roads, readings)));
            }
            found.setLength(0);
            for (Future<String> part : parts) found.append(part.get());
            seconds = (System.nanoTime() - start) / 1e9;
        }
        System.out.println(found.toString() + seconds);
        pool.shutdown();
    }

    static String replay(EPRuntime runtime, EPCompiled compiled, Path roads, Path readings) throws Exception {
        StringBuilder found = new StringBuilder();
        for (var statement : runtime.getDeploymentService().deploy(compiled).getStatements()) {
            if (statement.getName().equals("opened")) {
                statement.addListener((events, old, s, r) -> {
                    for (var e : events) found.append(e.get("kind") + " " + e.get("section") + " " + e.get("w") + "\n");
                });
            }
        }
        EPEventService events = runtime.getEventService();
        Map<String, Integer> sensors = new HashMap<>();
        for (String line : Files.readAllLines(roads)) {
            String[] f = line.split(" ");
            Integer section = Integer.valueOf(f[0]);
            events.sendEventObjectArray(new Object[] {section, Double.valueOf(f[1]), Double.valueOf(f[2]),
                Double.valueOf(f[3]), f[4].equals("1"), Integer.valueOf(f[5]), Integer.valueOf(f[6]), Integer.valueOf(f[7])}, "Road");
            for (int i = 8; i < f.length; i++) {
                sensors.put(f[i], sensors.size());
                events.sendEventObjectArray(new Object[] {sensors.get(f[i]), section}, "Loop");
            }
        }
        var sender = events.getEventSender("Reading");
        long window = -1;
        try (BufferedReader reader = Files.newBufferedReader(readings)) {
            reader.readLine();
            String stamp = "none";
            Long time = 0L;
            for (String line; (line = reader.readLine()) != null; ) {
                int a = line.indexOf(','), b = line.indexOf(',', a + 1), c = line.indexOf(',', b + 1), d = line.indexOf(',', c + 1);
                if (!line.startsWith(stamp, a + 1)) {
                    stamp = line.substring(a + 1, b);
                    time = Instant.parse(stamp.replace(' ', 'T')).getEpochSecond();
                    if (time / 30 != window && window >= 0) {
                        // The night between two days empties the rules' history, as it does EMDI's.
                        for (long w = window; w < Math.min(time / 30, window + 25); w++) close(events, w);
                    }
                    window = time / 30;
                }
                sender.sendEvent(new Object[] {sensors.get(line.substring(1, a - 1)), time, number(line, b + 1, c),
                    number(line, c + 1, d), number(line, d + 1, line.length())});
            }
        }
        close(events, window);
        runtime.destroy();
        return found.toString();
    }

    static void close(EPEventService events, long window) {
        for (int step = 0; step < 5; step++) events.sendEventObjectArray(new Object[] {step, window}, "Tick");
    }

    /** Several times as fast as Double.parseDouble, and enough for this file. An empty cell is 0. */
    static double number(String line, int from, int to) {
        long digits = 0, scale = 0;
        for (int i = from; i < to; i++) {
            if (line.charAt(i) == '.') scale = 1;
            else {
                digits = digits * 10 + line.charAt(i) - '0';
                scale *= 10;
            }
        }
        return scale == 0 ? digits : (double) digits / scale;
    }
}
