# `make install` (PREFIX, DESTDIR), `make uninstall` and `make deb`.
.PHONY: install uninstall deb

PREFIX ?= /usr/local
ROOT = $(DESTDIR)$(PREFIX)
DESCRIBED := man:share/man/man1/eddy.1 bash:share/bash-completion/completions/eddy zsh:share/zsh/$(if $(filter /usr,$(PREFIX)),vendor-completions,site-functions)/_eddy

build/described/%: $(BUILD)/eddy tools/describe.lua packaging/%.in
	@mkdir -p $(@D)
	@$(LUAJIT)/bin/luajit tools/describe.lua $< $* >$@

# The library is in the binary; its sources are installed for the editor's sake.
install: $(BUILD)/eddy $(addprefix build/described/,man bash zsh) $(if $(DESTDIR),,build/packages/install)
	install -D -s $< '$(ROOT)/bin/eddy'
	@for pair in $(DESCRIBED); do install -D -m 644 build/described/$${pair%%:*} '$(ROOT)'/$${pair#*:} || exit; done
	@rm -rf '$(ROOT)/share/eddy' '$(ROOT)/share/doc/eddy'
	@install -d '$(ROOT)/share/eddy' '$(ROOT)/share/doc/eddy'
	@cp -R --no-preserve=mode lua scripts '$(ROOT)/share/eddy/'
	@cp -R --no-preserve=mode README.md CHANGELOG.md LICENSE docs examples packaging/eddy.service '$(ROOT)/share/doc/eddy/'
	@chmod -R u=rwX,go=rX '$(ROOT)/share/eddy' '$(ROOT)/share/doc/eddy'

uninstall:
	rm -rf '$(ROOT)/bin/eddy' '$(ROOT)/share/eddy' '$(ROOT)/share/doc/eddy'
	@for pair in $(DESCRIBED); do rm -f '$(ROOT)'/$${pair#*:}; done

deb: $(BUILD)/eddy build/packages/deb
	@rm -rf build/deb
	@$(MAKE) install PREFIX=/usr DESTDIR=build/deb/debian/eddy
	@tools/make-deb build/deb
