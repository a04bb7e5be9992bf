# `make install`: where each file goes. The Makefile includes this, and debian/rules uses it.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
UNITDIR ?= $(PREFIX)/lib/systemd/system
UDEVDIR ?= $(PREFIX)/lib/udev/rules.d

ROOT = $(DESTDIR)$(PREFIX)

# $(call install_filled,FOLDER,FILES) installs text files with the real paths in them.
install_filled = for file in $(2); do \
	sed 's|@PREFIX@|$(PREFIX)|g; s|@LIBDIR@|$(LIBDIR)|g; s|@VERSION@|$(VERSION)|g' $$file | \
	install -Dm644 /dev/stdin "$(DESTDIR)$(1)/$${file\#\#*/}" || exit; done

# $(call install_pages,SECTION) makes man pages. Each loses its title, and its headings move up.
# Hyphenation would break paths, so it is off. The end of each example sets it again, to HY.
# A table's second column takes the width that is left.
install_pages = install -d "$(ROOT)/share/man/man$(1)" && for file in docs/*.$(1).md; do \
	name=$$(basename $$file .$(1).md); page="$(ROOT)/share/man/man$(1)/$$name.$(1)"; \
	sed '1d; s/^\#\#/\#/' $$file | lowdown -s -Tman --nroff-nolinks --out-no-smarty \
		--parse-no-super -M title=$$name -M section=$(1) -M source='gpuraid $(VERSION)' \
		-M date=$$(date -ur debian/changelog +%F) -o "$$page" && \
	sed -i -e 's/^\.TH .*/&\n.nr HY 0\n.nh\n.ad l/' \
		-e 's/ expand allbox;$$/ allbox;/; s/^l l\.$$/l lx./; s/^\.TE$$/&\n.sp/' "$$page" && \
	chmod 644 "$$page" || exit; done

.PHONY: install
install:
	$(call install_pages,5)
	$(call install_pages,8)
	install -Dt "$(ROOT)/bin" $(BUILD)/gpuraid
	install -Dt "$(ROOT)/sbin" $(BUILD)/gpuraidd
	install -Dt "$(ROOT)/libexec/gpuraid" $(HELPERS) systemd/volume systemd/stop-volumes
	install -Dm644 -t "$(ROOT)/include" lib/gpuraid.h
	install -Dm644 -t "$(DESTDIR)$(LIBDIR)" $(BUILD)/libgpuraid.a
	install -m644 $(BUILD)/libgpuraid.so "$(DESTDIR)$(LIBDIR)/libgpuraid.so.$(VERSION)"
	ln -sf libgpuraid.so.$(VERSION) "$(DESTDIR)$(LIBDIR)/$(SONAME)"
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libgpuraid.so"
	$(call install_filled,$(LIBDIR)/pkgconfig,lib/gpuraid.pc)
	$(call install_filled,$(UNITDIR),systemd/*.service systemd/*.socket systemd/*.target)
	$(call install_filled,$(UDEVDIR),udev/*.rules)
	install -Dm644 systemd/sysusers.conf "$(ROOT)/lib/sysusers.d/gpuraid.conf"
	install -Dm644 completion/gpuraid.bash "$(ROOT)/share/bash-completion/completions/gpuraid"
	install -Dm644 -t "$(ROOT)/share/doc/gpuraid" README.md CHANGELOG.md LICENSE
	install -Dm644 -t "$(ROOT)/share/doc/gpuraid/docs" docs/*.md docs/*.svg
	install -Dm644 -t "$(ROOT)/share/doc/gpuraid/conf" conf/*
	install -Dm644 -t "$(ROOT)/share/doc/gpuraid/examples" examples/*
# Only an install that this system will find by itself changes anything outside its prefix.
ifeq ($(DESTDIR)$(filter-out /usr /usr/local,$(PREFIX)),)
	test -e /etc/gpuraid/gpuraid.conf || install -Dm644 -t /etc/gpuraid debian/gpuraid.conf
	test -e /etc/needrestart/conf.d/gpuraid.conf || \
		install -Dm644 debian/needrestart.conf /etc/needrestart/conf.d/gpuraid.conf
	ldconfig
	-systemd-sysusers gpuraid.conf
	-systemctl daemon-reload
endif
