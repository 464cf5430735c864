package shop;

import static org.junit.Assert.assertEquals;

import org.junit.Test;

public class TillTest {
    @Test
    public void addsUpPrices() {
        assertEquals(405, Till.total(150, 255));
    }
}
