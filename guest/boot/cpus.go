package boot

import (
	"fmt"
	"os"
	"path/filepath"
)

// startCPUs brings up those that the kernel's command line left off. For one that runs, the write does nothing.
func startCPUs() error {
	paths, _ := filepath.Glob("/sys/devices/system/cpu/cpu*/online") // fails only for a malformed pattern
	for _, path := range paths {
		if err := os.WriteFile(path, []byte("1"), 0); err != nil {
			return fmt.Errorf("start a CPU: %w", err)
		}
	}
	return nil
}
