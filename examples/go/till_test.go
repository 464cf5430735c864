package till

import "testing"

func TestTotal(t *testing.T) {
	if got := Total(150, 255); got != "4.05" {
		t.Fatalf("got %s", got)
	}
}
