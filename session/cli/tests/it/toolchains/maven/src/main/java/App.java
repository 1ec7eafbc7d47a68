public class App {
    static int sum(int a, int b) {
        return a + b;
    }
}
