//! `#[derive(Module)]`, which users reach through the `tealight` crate.

use proc_macro::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Field, Member, parse_macro_input, parse_quote};

/// Implements `Module` for a struct. Each field becomes a part with the field's name.
///
/// Layers, parameters, and `Option`s, `Vec`s and arrays of them are parts. Numbers, strings and the
/// like are ignored. Mark a field of any other type `#[module(skip)]`.
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: TokenStream) -> TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(syn::Error::into_compile_error).into()
}

fn expand(mut input: DeriveInput) -> syn::Result<proc_macro2::TokenStream> {
    let Data::Struct(data) = &input.data else {
        let message = "only a struct can derive `Module`; for an enum, write `visit` by hand";
        return Err(syn::Error::new(input.ident.span(), message));
    };
    let is_generic = input.generics.type_params().next().is_some();
    let bounds = &mut input.generics.make_where_clause().predicates;
    let mut visits = Vec::new();
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        if is_skipped(field)? {
            continue;
        }
        let (field_type, name) = (&field.ty, name_of(&member));
        if is_generic {
            bounds.push(parse_quote!(#field_type: ::tealight::Part));
        }
        visits.push(quote_spanned!(field_type.span()=> ::tealight::Parts::add(parts, #name, &self.#member);));
    }
    if is_generic {
        bounds.push(parse_quote!(Self: Send + Sync + 'static));
    }

    let name = &input.ident;
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::tealight::Module for #name #arguments #bounds {
            #[allow(unused_variables)]
            fn visit(&self, parts: &mut ::tealight::Parts) {
                #(#visits)*
            }
        }
    })
}

fn name_of(member: &Member) -> String {
    match member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(place) => place.index.to_string(),
    }
}

fn is_skipped(field: &Field) -> syn::Result<bool> {
    let mut is_skipped = false;
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("module")) {
        attribute.parse_nested_meta(|option| {
            is_skipped = option.path.is_ident("skip");
            is_skipped.then_some(()).ok_or_else(|| option.error("the only option is `skip`"))
        })?;
    }
    Ok(is_skipped)
}
