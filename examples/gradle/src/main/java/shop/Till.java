package shop;

import java.util.stream.IntStream;

public class Till {
    public static int total(int... prices) {
        return IntStream.of(prices).sum();
    }
}
