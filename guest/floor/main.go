// Command floor is process 1 of the benchmark's bare guest. It answers each line with the number of lines
// so far, and for the line "true" it first runs /bin/true.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"catnap/guest/boot"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func mount(source, target, kind string) {
	must(os.MkdirAll(target, 0o755))
	must(syscall.Mount(source, target, kind, 0, ""))
}

func awaitPort() *os.File {
	for {
		names, _ := filepath.Glob("/dev/vport*") // fails only for a malformed pattern
		if len(names) > 0 {
			port, err := os.OpenFile(names[0], os.O_RDWR, 0)
			must(err)
			return port
		}
		time.Sleep(time.Millisecond)
	}
}

func main() {
	mount("dev", "/dev", "devtmpfs")
	must(boot.LoadModules())
	mount("/dev/vda", "/disk", "ext4")
	port := awaitPort()
	count := 0
	fmt.Fprintln(port, count)
	for lines := bufio.NewScanner(port); lines.Scan(); {
		if lines.Text() == "true" {
			_, err := exec.Command("/bin/true").CombinedOutput()
			must(err)
		}
		count++
		fmt.Fprintln(port, count)
	}
}
