import java.lang.instrument.ClassFileTransformer;
import java.lang.instrument.Instrumentation;
import java.lang.reflect.Proxy;

/** Starts the agent, and shows its transformer a class of the JDK the moment that it is added. */
public class FirstTransform {
    public static void main(String[] arguments) throws Exception {
        Object instrumentation = Proxy.newProxyInstance(null, new Class<?>[] {Instrumentation.class}, (self, method, given) -> {
            ClassFileTransformer transformer = (ClassFileTransformer) given[0];
            System.out.println("first line, which loads what printing needs");
            System.out.println("transforming");
            transformer.transform(null, "java/lang/ThreadLocal", null, null, new byte[0]);
            System.out.println("transformed");
            return null;
        });
        Class.forName("meshsleuth.Agent").getMethod("premain", String.class, Instrumentation.class).invoke(null, null, instrumentation);
    }
}
