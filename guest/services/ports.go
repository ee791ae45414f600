package services

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
)

// IsListening asks the kernel. A test connection would show in the server's log, or use up its one accept.
func IsListening(port int) bool {
	for _, path := range [...]string{"/proc/net/tcp", "/proc/net/tcp6"} {
		// A kernel without IPv6 has no second table.
		if table, err := os.Open(path); err == nil {
			found := listsListener(table, port)
			table.Close()
			if found {
				return true
			}
		}
	}
	return false
}

func listsListener(table io.Reader, port int) bool {
	const listening = "0A"
	suffix := fmt.Sprintf(":%04X", port)
	for lines := bufio.NewScanner(table); lines.Scan(); {
		if fields := strings.Fields(lines.Text()); len(fields) > 3 && fields[3] == listening && strings.HasSuffix(fields[1], suffix) {
			return true
		}
	}
	return false
}
